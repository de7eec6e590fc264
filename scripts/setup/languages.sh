#!/usr/bin/env bash
# Installs the languages and utilities that this machine lacks, or has in an unfit version, into target/tools/languages.
set -euo pipefail
source scripts/tools.sh

# What was installed before is left out of the search, so that the list stays the same from run to run.
PATH=${PATH//"$PWD/target/tools/languages/bin:"/}

missing=()
need() {
  local package=$1 version=$2
  shift 2
  [[ $("$@" 2>&1) =~ $version ]] || missing+=("$package")
}

need python=3.15 '^\(3, (1[5-9]|[2-9][0-9])\)' python3 -c 'import ensurepip, sys; print(sys.version_info[:2])'
need openjdk=25 'javac (2[5-9]|[3-9][0-9])' javac -version
# conda-forge may lag on these two. Its Go fetches the release that a go.mod names, and its Maven only copies jars.
need maven 'Apache Maven (3\.[1-9][0-9]|[4-9])' mvn --version
need go-nocgo 'go1\.(2[7-9]|[3-9][0-9])' go version
need nodejs=26 "node: '(2[6-9]|[3-9][0-9])\." npm version
need openssl=3 'OpenSSL [3-9]\.' openssl version
need util-linux 'from util-linux' prlimit --version
need perl 'This is perl' perl -MIPC::Cmd -MFindBin -e 'print "This is perl"'
need make 'GNU Make' make --version

[ "${#missing[@]}" = 0 ] || install_packages languages "${missing[@]}"
