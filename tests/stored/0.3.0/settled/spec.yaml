intent: comparison
dataset:
  path: ./tasks
agent:
  name: terminus-2
  kwargs:
    record_terminal_session: false
endpoint:
  url: http://127.0.0.1:41595
  records: /tmp/benchgate-stored/records.jsonl
routing:
  declared:
  - sim:large
  - sim:small
routes:
  strong: '@strong'
  close: '@close'
environment: local
prices:
  large:
    input: 3.0
    output: 15.0
    cache_read: 0.3
    cache_write: null
    context_tokens: 32000
    max_output_tokens: 2000
  small:
    input: 0.4
    output: 1.6
    cache_read: 0.04
    cache_write: null
    context_tokens: 32000
    max_output_tokens: 2000
ceiling_usd: 900
until: settled
margin_points: 35
volume:
  tasks_per_month: 1000
