# The tutorial's BitRouter config. A run starts the simulated provider and fills in its address.
inherit_defaults: false
registry: {enabled: false}
providers:
  simulated:
    api_base: ${BENCHGATE_SIMULATED_URL}/v1
    api_protocol: [{"*": [chat_completions]}]
    models:
      - id: large
        token_limits: {context_window: 32000, max_output_tokens: 2000}
        pricing:
          input_micro_usd_per_token: 3
          output_micro_usd_per_token: 15
          cache_read_micro_usd_per_token: 0.3
      - id: medium
        token_limits: {context_window: 32000, max_output_tokens: 2000}
        pricing:
          input_micro_usd_per_token: 1
          output_micro_usd_per_token: 5
          cache_read_micro_usd_per_token: 0.1
presets:
  coding: {model: "simulated:large"}
