#!/bin/bash
echo 7,ada,router,42 | cut -d, -f3 > /app/answer.txt
