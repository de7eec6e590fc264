# On a tag, publishes the archives, the charts and the small image. See docs/releasing.md.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # A binary needs a glibc no older than that of the machine that built it.
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
      - uses: azure/setup-helm@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/release "$GITHUB_REF_NAME"
      - name: Build the image, and try it
        run: |
          docker build --target small --tag "outrigger:$ARCH" .
          docker run --rm "outrigger:$ARCH" demo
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
            docker load --input files/*-image-"$arch".tar.gz
            docker tag "outrigger:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
