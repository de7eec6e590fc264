# shellcheck shell=bash
# Sourced from the repository's root by the scripts that install or use the tools.

export PATH="$PWD/target/tools/languages/bin:$PATH"

# Installs packages from conda-forge into target/tools/NAME, unless just these are there already.
install_packages() {
  local prefix=$PWD/target/tools/$1
  shift
  [[ $(cat "$prefix/installed" 2>/dev/null) != "$*" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "Install micromamba first: it fetches the tools that the tests need." >&2
    return 1
  fi
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/installed"
}
