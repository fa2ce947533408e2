#!/bin/bash
if [ "$(xargs < /app/answer.txt)" = 'a b c' ]; then echo 1 > /logs/verifier/reward.txt; else echo 0 > /logs/verifier/reward.txt; fi
