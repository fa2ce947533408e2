# `prefect deploy --all`, once a work pool called benchgate exists. `benchgate serve` makes one.
name: benchgate

# A worker runs the installed package, so there is nothing to pull. Without this line,
# Prefect would record this checkout's path.
pull: []

build:
  - benchgate.infra.prefect.deployments.register_blocks: {}

definitions:
  pool: &pool
    name: benchgate

deployments:
  - name: run
    entrypoint: benchgate.flows.harbor.run
    work_pool: *pool

  - name: resume
    entrypoint: benchgate.flows.harbor.resume
    work_pool: *pool

  - name: sweep
    entrypoint: benchgate.flows.harbor.sweep
    work_pool: *pool

  - name: publish
    entrypoint: benchgate.flows.publish.publish
    work_pool: *pool

  # The flows above carry Harbor, matrix and quant specs. Top50 has gates of its own.
  - name: top50-run
    entrypoint: benchgate.flows.top50.run
    work_pool: *pool

  - name: top50-resume
    entrypoint: benchgate.flows.top50.resume
    work_pool: *pool

  - name: top50-publish
    entrypoint: benchgate.flows.top50.publish
    work_pool: *pool

  - name: nightly
    entrypoint: benchgate.flows.harbor.sweep
    work_pool: *pool
    parameters:
      spec: /project/deployments/nightly.yaml  # where a worker has it; this is the path in deployments/Dockerfile
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
        active: false
