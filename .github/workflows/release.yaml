# On a tag, publishes the archives, the charts and the small image. See docs/releasing.md.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    # Named, it also fails on a failure in the middle of a pipe.
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      RUSTUP_TOOLCHAIN: "1.100"
    steps:
      - uses: actions/checkout@v5
      - uses: azure/setup-helm@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build the image, and try it
        run: |
          docker build --target small --tag "outrigger:$ARCH" .
          docker run --rm "outrigger:$ARCH" demo
      - name: Pack the image's binary, which needs an older glibc than one built here
        run: |
          docker cp "$(docker create "outrigger:$ARCH"):/usr/local/bin/outrigger" "$RUNNER_TEMP/outrigger"
          OUTRIGGER_BIN=$RUNNER_TEMP/outrigger scripts/release "$GITHUB_REF_NAME"
          docker save "outrigger:$ARCH" | gzip >"target/dist/outrigger-${GITHUB_REF_NAME#v}-image-$ARCH.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: target/dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v5
      - name: Push the image
        if: vars.IMAGE != ''
        env:
          IMAGE: ${{ vars.IMAGE }}
          LOGIN: ${{ vars.IMAGE_USER || github.actor }}
          PASSWORD: ${{ secrets.IMAGE_PASSWORD || github.token }}
        run: |
          image=$IMAGE:${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$LOGIN" --password-stdin <<<"$PASSWORD"
          for arch in amd64 arm64; do
            docker load --input "$arch"/*-image-"$arch".tar.gz
            docker tag "outrigger:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      # Last, since a release can be made only once.
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          # Both machines made the charts, and checksums of their own files.
          mkdir files
          cp arm64/* files
          cp amd64/* files
          cd files
          rm SHA256SUMS
          sha256sum -- outrigger-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes 'See CHANGELOG.md.' -- *
