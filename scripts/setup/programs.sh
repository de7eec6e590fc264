#!/usr/bin/env bash
# Installs the servers and linters that come from conda-forge, under target/tools.
set -euo pipefail
source scripts/tools.sh

install_packages kubernetes kubernetes-server=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16 kustomize=5.8.1
install_packages prometheus prometheus=2.34.0
install_packages kerberos krb5=1.22.2 cyrus-sasl=2.1.28 pkg-config
install_packages linters docker-compose=5.5.1 actionlint=1.7.12
