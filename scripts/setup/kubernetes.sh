#!/usr/bin/env bash
# Installs Helm, kube-apiserver and etcd from conda-forge into target/tools/kubernetes.
set -euo pipefail

prefix=$PWD/target/tools/kubernetes
packages=(kubernetes-server=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16)

if [[ $(cat "$prefix/installed" 2>/dev/null) != "${packages[*]}" ]]; then
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
    echo "${packages[*]}" >"$prefix/installed"
fi
