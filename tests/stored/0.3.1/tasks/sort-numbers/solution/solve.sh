#!/bin/bash
printf '%s\n' 10 9 100 2 | sort -n > /app/answer.txt
