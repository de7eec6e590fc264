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

need python=3.11 '^\(3, 1[1-3]\)' python3 -c 'import ensurepip, sys; print(sys.version_info[:2])'
# Kafka 4 needs 17, and Kafka 2.7 uses what 24 has removed.
need openjdk=17 'javac (17|21)\.' javac -version
need maven=3.9 'Apache Maven 3\.([89]|[1-9][0-9])' mvn --version
need go-nocgo=1.26 'go1\.(2[6-9]|[3-9][0-9])' go version
need nodejs=22 "node: '([2-9][0-9])\." npm version
need openssl=3 'OpenSSL [3-9]\.' openssl version
need util-linux 'from util-linux' prlimit --version
need perl 'This is perl' perl -MIPC::Cmd -MFindBin -e 'print "This is perl"'
need make 'GNU Make' make --version

[ "${#missing[@]}" = 0 ] || install_packages languages "${missing[@]}"
