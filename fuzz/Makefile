# From the repository's root, with fastio built: make -f fuzz/Makefile TARGET [SECONDS=600]
# Each fuzz/TARGET.cpp is a target.
# Needs clang and its sanitizer runtimes. The corpus and any findings stay in $(OUT).
SECONDS ?= 600
PYTHON ?= python
OUT ?= build/fuzz

FLAGS = -std=c++17 -O1 -g -Icsrc -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION \
	-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
SOURCES = $(shell find csrc/audio csrc/cache csrc/manifest -name '*.cpp') csrc/simd_level.cpp
HEADERS = $(shell find csrc fuzz -name '*.h')
TARGETS = $(basename $(notdir $(wildcard fuzz/*.cpp)))
export FASTIO_TEST_FFMPEG ?= $(shell $(PYTHON) -c \
	'from fastio.audio.decoders import ffmpeg_candidates; print(next(ffmpeg_candidates()))')
ifneq ($(shell uname -m),x86_64)
SOURCES := $(filter-out %_avx2.cpp %_avx512.cpp,$(SOURCES))
endif

.PHONY: $(TARGETS)
.SECONDARY:

$(TARGETS): %: $(OUT)/fuzz-% | $(OUT)/corpus-%
	$< -max_total_time=$(SECONDS) -timeout=20 -len_control=0 -artifact_prefix=$(OUT)/$*- $(OUT)/corpus-$*

$(OUT)/corpus-cache $(OUT)/corpus-json:
	mkdir -p $@

$(OUT)/corpus-%:
	$(PYTHON) -m fuzz.seeds $@ $*

$(OUT)/fuzz-%: $(OUT)/fuzz/%.o $(SOURCES:%.cpp=$(OUT)/%.o)
	clang++ $(FLAGS) $^ -o $@

$(OUT)/%_avx2.o: FLAGS += -march=haswell
$(OUT)/%_avx512.o: FLAGS += -march=skylake-avx512
$(OUT)/%.o: %.cpp $(HEADERS)
	@mkdir -p $(@D)
	clang++ $(FLAGS) -c $< -o $@
