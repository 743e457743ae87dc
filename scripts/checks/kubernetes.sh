#!/usr/bin/env bash
# Validate the manifest against a real API server on loopback. No pod is run.
# It needs etcd, kube-apiserver, kubectl and openssl.
set -euo pipefail
manifest=$(cd "$(dirname "$0")/.." && pwd)/cluster/kubernetes.yaml
scratch=$(mktemp -d)
trap 'kill -9 $(jobs -p); wait 2>/dev/null; rm -rf "$scratch"' EXIT
cd "$scratch"

token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048
store=http://127.0.0.1:23790
etcd --listen-client-urls $store --advertise-client-urls $store \
    --listen-peer-urls http://127.0.0.1:23800 2>etcd.log &
kube-apiserver --etcd-servers $store --cert-dir certs --token-auth-file tokens.csv \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port 26443 \
    --endpoint-reconciler-type none --service-account-issuer check \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    2>server.log &

ask() {
    kubectl --server https://127.0.0.1:26443 --certificate-authority certs/apiserver.crt \
        --token "$token" --cache-dir cache "$@"
}
for _ in {1..60}; do
    ask get namespace default &>/dev/null && break
    sleep 1
done

ask create --dry-run=server --filename "$manifest"
if sed s/restartPolicy:/restartPolcy:/ "$manifest" | ask create --dry-run=server -f - &>/dev/null; then
    echo "The server accepted a misspelt field, so it proves nothing." >&2
    exit 1
fi
echo "The manifest is valid."
