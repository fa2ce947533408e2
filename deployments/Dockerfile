# A worker, and the image of each of its jobs. From the repository's root:
#   docker build --file deployments/Dockerfile --tag benchgate-worker .
# Add your specs and tasks under /project, and BitRouter's `bro` on PATH if a spec launches it.
ARG BASE=python:3.12-slim-bookworm
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git procps tmux \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /project
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt . "prefect-docker>=0.7,<0.8"

RUN useradd --create-home benchgate
USER benchgate
ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
CMD ["prefect", "worker", "start", "--pool", "benchgate"]
