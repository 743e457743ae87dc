# Any Debian or Ubuntu base with Python 3.12 to 3.14 serves. PyTorch's wheels bring CUDA with them.
ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}

# torch.compile needs a C++ compiler and Python's headers, which python:* images already have.
# Without the ibverbs libraries, NCCL would use TCP in place of InfiniBand.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libibverbs1 ibverbs-providers \
        $([ -x /usr/local/bin/python3 ] || echo python3-dev python3-venv) \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/nlvideo/bin:$PATH
# Some clusters, GKE among them, mount the GPU's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
COPY scripts/cluster/pins.txt /opt/pins.txt
RUN python3 -m venv /opt/nlvideo && pip install --no-cache-dir --requirement /opt/pins.txt
COPY . /tmp/source
RUN pip install --no-cache-dir --constraint /opt/pins.txt "/tmp/source[export]" \
    && rm -rf /tmp/source \
    && useradd --uid 1000 --no-create-home --home-dir /workspace nlvideo \
    && install -d -m 1777 /workspace

# Runs and caches go to the folder that is mounted here. USER lets torch name its caches when
# `docker run --user` gives a number that has no account.
ENV HOME=/workspace USER=nlvideo PYTHONUNBUFFERED=1
WORKDIR /workspace
USER 1000

# No shell stands between `docker stop` and the trainer.
ENTRYPOINT ["nlvideo"]
CMD ["--help"]
