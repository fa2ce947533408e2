# Two simulated models, and two ways to reach them. A run starts the provider and fills in its address.
inherit_defaults: false
registry: {enabled: false}
providers:
  simulated:
    api_base: ${BENCHGATE_SIMULATED_URL}/v1
    api_protocol: [{"*": [chat_completions, responses, messages]}]
    models:
      - id: large
        token_limits: {context_window: 32000, max_output_tokens: 2000}
        pricing:
          input_micro_usd_per_token: 3
          output_micro_usd_per_token: 15
          cache_read_micro_usd_per_token: 0.3
      - id: small
        token_limits: {context_window: 32000, max_output_tokens: 2000}
        pricing:
          input_micro_usd_per_token: 0.4
          output_micro_usd_per_token: 1.6
          cache_read_micro_usd_per_token: 0.04
models:
  small-first:
    endpoints:
      - {provider: simulated, service_id: small}
      - {provider: simulated, service_id: large}
presets:
  strong: {model: "simulated:large"}
  thrifty: {model: small-first}
