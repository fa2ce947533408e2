#!/bin/bash
echo the gate opens only once | wc -w > /app/answer.txt
