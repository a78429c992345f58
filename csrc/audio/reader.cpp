#include "audio/reader.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "audio/bytes.h"
#include "audio/flac.h"
#include "audio/mixdown.h"
#include "audio/mp3/reader.h"
#include "audio/ogg/opus.h"
#include "audio/wav.h"
#include "error.h"

namespace fastio {
namespace {

[[noreturn]] void fail_limit(const std::string& found, const char* name, const std::string& limit) {
  throw ClipError(found + ", over the limit of " + limit +
                  "; if that is right, pass limits=fastio.Limits(" + name + "=...)");
}

std::unique_ptr<AudioReader> open_reader(const AudioSource& source, const AudioLimits& limits,
                                         int wanted_rate) {
  ByteSource bytes(source);
  if (bytes.size() == 0) throw ClipError("the file is empty");
  HeaderWindow window;
  const int64_t start = skip_id3_tags(bytes, window);
  if (auto reader = open_wav(bytes, window, start, limits)) return reader;
  if (auto reader = open_flac(bytes, window, start, limits)) return reader;
  if (auto reader = open_opus(bytes, window, start, limits, wanted_rate)) return reader;
  // The search for MP3 frames reads 64 KiB, which is more than a segment of Vorbis takes.
  const uint8_t* const magic = window.peek(bytes, start, 4);
  if (magic && std::memcmp(magic, "OggS", 4) == 0) return nullptr;
  return open_mp3(bytes, start, limits, wanted_rate);
}

}  // namespace

std::unique_ptr<AudioReader> open_audio(const AudioSource& source, const AudioLimits& limits,
                                        int wanted_rate) {
  return with_mixdown_check(open_reader(source, limits, wanted_rate));
}

SampleSpan select_span(const AudioInfo& info, double offset_seconds, double duration_seconds,
                       const AudioLimits& limits, double max_overshoot_seconds) {
  if (!(offset_seconds >= 0) || std::isnan(duration_seconds)) {
    throw ClipError("an offset of " + seconds_text(offset_seconds) + " and a duration of " +
                    seconds_text(duration_seconds) + " select no audio");
  }
  const double rate = info.sample_rate, total_seconds = info.samples / rate;
  const double first = std::round(offset_seconds * rate);
  if (first >= info.samples) {
    throw ClipError("the offset " + seconds_text(offset_seconds) +
                    " is past the end of the audio, at " + seconds_text(total_seconds));
  }
  double count = info.samples - first;
  if (duration_seconds >= 0) {
    const double end_seconds = offset_seconds + duration_seconds;
    if (end_seconds - total_seconds > max_overshoot_seconds) {
      throw ClipError("the segment ends at " + seconds_text(end_seconds) +
                      ", past the end of the audio, at " + seconds_text(total_seconds));
    }
    count = std::min(count, std::round(duration_seconds * rate));
    if (count == 0) {
      throw ClipError("a duration of " + seconds_text(duration_seconds) + " holds no samples");
    }
  }
  if (count > limits.max_seconds * rate) {
    fail_limit("the clip lasts " + seconds_text(count / rate), "max_seconds",
               seconds_text(limits.max_seconds));
  }
  return {static_cast<int64_t>(first), static_cast<int64_t>(count)};
}

std::string seconds_text(double seconds) {
  char text[32];
  std::snprintf(text, sizeof text, "%.8g s", seconds);
  return text;
}

void check_format(int64_t sample_rate, int channels, const AudioLimits& limits) {
  if (sample_rate <= 0) throw ClipError("the header is damaged: it gives no sample rate");
  if (channels <= 0) throw ClipError("the header is damaged: it gives no channels");
  if (sample_rate > limits.max_sample_rate) {
    fail_limit("its sample rate is " + std::to_string(sample_rate) + " Hz", "max_sample_rate",
               std::to_string(limits.max_sample_rate));
  }
  if (channels > limits.max_channels) {
    fail_limit("it has " + std::to_string(channels) + " channels", "max_channels",
               std::to_string(limits.max_channels));
  }
}

void check_channel(int channel, int channels) {
  if (channel < kAllChannels || channel >= channels) {
    throw ClipError("it has no channel " + std::to_string(channel) + ": there are " +
                    std::to_string(channels) + ", numbered from 0");
  }
}

}  // namespace fastio
