#!/bin/bash
echo $(($(seq -s+ 200))) > /app/answer.txt
