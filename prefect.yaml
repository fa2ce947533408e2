# `prefect deploy --all`, once a process work pool called benchgate exists (`benchgate serve` makes it).
name: benchgate

# A worker runs the installed package, so there is nothing to pull. Without this line,
# Prefect would record this checkout's path.
pull: []

# A run starts in an empty folder, so a spec's path must be absolute.
build:
  - prefect.deployments.steps.run_shell_script:
      id: here
      script: pwd
      stream_output: false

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
      spec: "{{ here.stdout }}/deployments/nightly.yaml"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
        active: false
