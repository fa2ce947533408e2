checkout: "./the ch\xE9ckout"
endpoint:
  api_base: http://127.0.0.1:33801/v1
  key: env:GATEWAY_KEY
intent: official
model: large
prices:
  large:
    context_tokens: 20000
    input: 2
    output: 10
workload: top50
