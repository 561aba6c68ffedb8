# Tests in real TFX and on distributed runners. Linux only; see docs/tfx.md and docs/scaling.md.
.PHONY: test-tfx test-runners

# Prism and the workers' boot program. Beam's Go module has the Python SDK's version numbers.
BEAM_GO := v2.79.0
# TESTS="-k flink" picks tests.
INTEGRATION := -m pytest -q --confcutdir=tests/integration $(TESTS)
needs = @command -v $(1) >/dev/null || { echo "make test-runners needs $(2)." >&2; exit 1; }

test-tfx: .venv-tfx/stamp
	scripts/isolated.sh 480 .venv-tfx/bin/python $(INTEGRATION) tests/integration/test_tfx.py

test-runners: .venv/test.stamp .tools/flink/stamp .tools/prism
	$(call needs,java,Java 17)
	scripts/isolated.sh 900 $(BIN)/python $(INTEGRATION) tests/integration/test_runners.py

.venv-tfx/stamp: setup.py scripts/tfx_env.sh | $(BIN)/uv
	timeout 600 scripts/tfx_env.sh $(BIN)/uv $(BIN)/python $(@D)
	touch $@

.tools/flink/stamp: scripts/flink/pom.xml
	$(call needs,mvn,Maven (mvn))
	rm -rf $(@D)
	timeout 600 mvn --batch-mode --quiet --file $< dependency:copy-dependencies \
		-DincludeScope=runtime -DoutputDirectory="$(abspath $(@D))"
	touch $@

.tools/prism: integration.mk
	$(call needs,go,Go)
	GOBIN="$(abspath $(@D))" timeout 600 go install \
		github.com/apache/beam/sdks/v2/python/container@$(BEAM_GO) \
		github.com/apache/beam/sdks/v2/go/cmd/prism@$(BEAM_GO)
	touch $@
