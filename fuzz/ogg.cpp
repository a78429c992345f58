// Besides their decoders, Opus and Vorbis go through the excerpts for libsndfile,
// each of which must be a whole stream that holds the samples asked for.
#include "audio/ogg/file.h"
#include "exercise.h"

namespace {

using namespace fastio;

constexpr AudioLimits kLimits{3600, 64, 768'000, true};

void check_excerpts(const ogg::OggFile& file, int64_t first) {
  const int64_t count = std::min<int64_t>(file.info().samples - first, 1 << 15);
  int64_t total = 0;
  for (const ogg::Excerpt& excerpt : file.excerpts({first, count})) {
    const auto* data = reinterpret_cast<const uint8_t*>(excerpt.content.data());
    const auto again =
        ogg::OggFile::open({"", 0, int64_t(excerpt.content.size()), data}, kLimits, 0);
    if (!again || excerpt.skip < 0 || again->info().samples < excerpt.skip + excerpt.count)
      std::abort();
    total += excerpt.count;
  }
  if (total != count) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::require_libraries();
  const AudioSource source{"", 0, int64_t(size), data};
  const int wanted_rate = size % 7 * 4000;
  try {
    const auto file = ogg::OggFile::open(source, kLimits, wanted_rate);
    if (!file) return 0;
    const AudioInfo info = file->info();
    for (const int64_t first : {int64_t{0}, info.samples / 2, info.samples - 1}) {
      if (file->codec() != CodecKind::kFlac) check_excerpts(*file, first);
    }
    if (const auto reader = open_audio(source, kLimits, wanted_rate)) {
      fuzz::read_span(*reader, 0, kAllChannels);
      fuzz::read_span(*reader, info.samples * 3 / 4, kChannelMean);
    }
  } catch (const ClipError&) {
  }
  return 0;
}
