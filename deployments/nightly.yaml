# The sweep that prefect.yaml schedules. As shipped it is simulated and free: put your own choices here.
intent: comparison
dataset:                        # every dataset runs with every agent, on every route
  - {bundled: demo}
agent:
  - terminus-2
endpoint: {launch: simulated}   # or {block: NAME}
routing: {config: ../examples/bitrouter.yaml}
routes:
  strong: "@strong"
  thrifty: "@thrifty"
environment: local
ceiling_usd: 2
recover: {wait_minutes: 60, times: 5}   # continue after outages, with nobody there
output: ../runs                 # on workers that keep no disk: s3://benchgate/runs
# notify: slack-webhook/my-team
