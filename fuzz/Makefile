# From the repository's root, with fastio built: make -f fuzz/Makefile wav|flac|cache [SECONDS=600]
# Needs clang and its sanitizer runtimes. The corpus and any findings stay in $(OUT).
SECONDS ?= 600
PYTHON ?= python
OUT ?= build/fuzz

FLAGS = -std=c++17 -O1 -g -Icsrc -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION \
	-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
SOURCES = $(wildcard csrc/audio/*.cpp csrc/cache/*.cpp) csrc/simd_level.cpp
ifneq ($(shell uname -m),x86_64)
SOURCES := $(filter-out %_avx2.cpp,$(SOURCES))
endif

.PHONY: wav flac cache
.SECONDARY:

wav flac cache: %: $(OUT)/fuzz-% | $(OUT)/corpus-%
	$< -max_total_time=$(SECONDS) -timeout=20 -len_control=0 -artifact_prefix=$(OUT)/$*- $(OUT)/corpus-$*

$(OUT)/corpus-cache:
	mkdir -p $@

$(OUT)/corpus-%:
	$(PYTHON) -m fuzz.seeds $* $@

$(OUT)/fuzz-%: $(OUT)/fuzz/%.o $(SOURCES:%.cpp=$(OUT)/%.o)
	clang++ $(FLAGS) $^ -o $@

$(OUT)/%_avx2.o: FLAGS += -march=haswell
$(OUT)/%.o: %.cpp $(wildcard csrc/*.h csrc/*/*.h fuzz/*.h)
	@mkdir -p $(@D)
	clang++ $(FLAGS) -c $< -o $@
