#!/bin/bash
printf '%s\n' b a b c a | sort -u > /app/answer.txt
