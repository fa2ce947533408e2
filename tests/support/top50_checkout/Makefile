# The targets of the Top50 contract that a driver uses. The tests write the file PUBLISHED.
REF := $(shell cat VERSION)
REMOTE := $(shell cat PUBLISHED):$(REF)
IMAGE ?= small-top50-runner:$(REF)

print-benchmark-version print-pr-ref:
	@echo $(REF)

runner-pull:
	docker pull $(REMOTE)
	docker tag $(REMOTE) $(IMAGE)

runner-build:
	docker build -q -t $(IMAGE) "$(PWD)"
