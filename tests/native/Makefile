# The native tests. From the repository's root: make -f tests/native/Makefile [SANITIZE=address]
# The target `formats` also needs PYTHON, with fastio and what its tests use, and libopus.
# For another CPU, set CXX to a cross compiler, LDFLAGS to -static and RUN to an emulator.
PYTHON ?= python
OUT := build/native/$(notdir $(CXX))-$(or $(SANITIZE),plain)
CXXFLAGS := -std=c++17 -O2 -g1 -Wall -fno-math-errno -ffp-contract=fast -pthread -Icsrc -MMD
CXXFLAGS += $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
AVX2 := -mavx2 -mfma -mbmi -mbmi2 -mlzcnt -mmovbe -mpclmul

SOURCES := $(shell find csrc -name '*.cpp')
ifeq ($(filter x86_64-%,$(shell $(CXX) -dumpmachine)),)
SOURCES := $(filter-out %_avx2.cpp %_avx512.cpp,$(SOURCES))
endif
OBJECTS := $(SOURCES:%.cpp=$(OUT)/%.o)
TESTS := $(patsubst %.cpp,$(OUT)/%,$(wildcard tests/native/*_test.cpp))

.PHONY: run formats
.SECONDARY:
run: $(TESTS)
	for test in $^; do $(RUN) $$test || exit 1; done

FORMATS := $(OUT)/tests/native/formats
formats: $(FORMATS)
	rm -rf $(OUT)/clips
	$(PYTHON) -m fuzz.seeds $(OUT)/clips wav pcm flac mp3 ogg mp4 matroska adts ffmpeg long
	$< $(OUT)/clips "$$($(PYTHON) -c \
		'from fastio.audio.decoders import ffmpeg_candidates; print(next(ffmpeg_candidates()))')"

$(TESTS) $(FORMATS): %: %.o $(OBJECTS)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) $^ -o $@

$(OUT)/%_avx2.o: CXXFLAGS += $(AVX2)
$(OUT)/%_avx512.o: CXXFLAGS += $(AVX2) -mavx512f -mavx512vl
$(OUT)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d) $(TESTS:=.d) $(FORMATS).d
