# Screen three ways of answering on your own questions. Simulated, so it needs no key.
workload: matrix
benchmarks: ./sums.csv          # any file with a question and an answer in each row
endpoint: {launch: simulated}   # `local` puts a real BitRouter in front of the simulated models
routing: {config: ./bitrouter.yaml, template: false}
routes:
  strong: "@strong"
  thrifty: "@thrifty"
cells:                          # the first is the baseline
  strong: {route: strong}
  thrifty: {route: thrifty}
  thrifty-twice: {route: thrifty, rounds: 2}   # told that it was wrong, it may try again
profile: {temperature: 0.7, max_tokens: 200}
margin_points: 10
ceiling_usd: 1
output: ./runs
