# Only the three programs that the runner needs, so that the tests' registry serves a few megabytes.
FROM benchgate-demo:1 AS parts
RUN mkdir /parts && programs="/bin/bash /bin/date /bin/mv" \
    && cp -L --parents $programs $(ldd $programs | grep -o '/[^ :]*lib[^ :]*' | sort -u) /parts

FROM scratch
COPY --from=parts /parts /
COPY runner.sh /runner.sh
ENTRYPOINT ["/bin/bash", "/runner.sh"]
