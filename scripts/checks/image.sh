#!/usr/bin/env bash
# Build the image with buildah on a debootstrap base, and run the demo in it. Run it as root.
# ROOTFS may name a base that debootstrap has made before. It needs about 25 GB in TMPDIR.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export BUILDAH_ISOLATION=chroot
build() { buildah --root "$scratch/store" --runroot "$scratch/run" --storage-driver vfs "$@"; }

if [[ -z ${ROOTFS:-} ]]; then
    ROOTFS=$scratch/rootfs
    debootstrap --variant=minbase --include=python3,ca-certificates trixie "$ROOTFS"
fi
base=$(build from scratch)
build add --quiet "$base" "$ROOTFS" /
build commit --quiet --rm "$base" localhost/base

# The host's certificates, for networks that have their own.
build build --pull-never --network host --volume /etc/ssl/certs:/etc/ssl/certs:ro \
    --build-arg BASE_IMAGE=localhost/base --tag localhost/nlvideo "$root"
[[ $(build inspect --format '{{.OCIv1.Config.Entrypoint}}' localhost/nlvideo) == "[nlvideo]" ]]

install -d -o 1000 "$scratch/mounted"
container=$(build from --pull-never localhost/nlvideo)
inside() { build run --volume "$scratch/mounted:/workspace" "$container" -- "$@"; }
[[ $(inside id -u) == 1000 ]]
inside python -c "import ctypes, timm, transformers; ctypes.CDLL('libibverbs.so.1')"
inside nlvideo demo
[[ -f $scratch/mounted/runs/demo/attention.png ]]
inside python -c "import torch; assert torch.version.cuda; torch.compile(torch.sin)(torch.ones(9))"

status=0
inside timeout --preserve-status 25 nlvideo train experiment=demo data.root=runs/demo/data \
    train.epochs=1000 run.dir=runs/stopped || status=$?
[[ $status == 143 && -f $scratch/mounted/runs/stopped/resume.pt ]]
echo "The image works."
