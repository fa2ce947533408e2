#!/bin/bash
echo bGVkZ2Vy | base64 -d > /app/answer.txt
