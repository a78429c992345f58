#include "audio/reader.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "audio/bytes.h"
#include "audio/flac.h"
#include "audio/mixdown.h"
#include "audio/mp3/reader.h"
#include "audio/mp3/scan.h"
#include "audio/ogg/reader.h"
#include "audio/pcm_reader.h"
#include "audio/track/reader.h"
#include "audio/wav.h"
#include "error.h"

namespace fastio {
namespace {

[[noreturn]] void fail_limit(const std::string& found, const char* name, const std::string& limit) {
  throw ClipError(found + ", over the limit of " + limit +
                  "; if that is right, pass limits=fastio.Limits(" + name + "=...)");
}

// A source, opened as far as the start of its audio's header.
struct OpenSource {
  explicit OpenSource(const AudioSource& source) : name(source.path), bytes(source) {
    constexpr char kLfsPointer[] = "version https://git-lfs";
    if (bytes.size() == 0) throw ClipError("the file is empty");
    start = skip_id3_tags(bytes, window);
    if (starts_with(kLfsPointer)) {
      throw ClipError("it is a Git LFS pointer, not the audio itself; run: git lfs pull");
    }
  }

  bool starts_with(std::string_view text) {
    const uint8_t* const found = window.peek(bytes, start, text.size());
    return found && std::memcmp(found, text.data(), text.size()) == 0;
  }

  std::unique_ptr<AudioReader> open_reader(const AudioLimits& limits, int wanted_rate) {
    if (auto reader = open_wav(bytes, window, start, limits)) return reader;
    if (auto reader = open_flac(bytes, window, start, limits)) return reader;
    if (starts_with("OggS")) return open_ogg(bytes, window, start, limits, wanted_rate);
    for (const auto parse : {parse_sphere, parse_aiff, parse_au}) {
      if (const auto layout = parse(bytes, window, start)) return open_pcm(bytes, *layout, limits);
    }
    // Before the formats that a few bits tell, which silence in mu-law can look like.
    if (const auto layout = parse_g711(bytes, window, name))
      return open_pcm(bytes, *layout, limits);
    if (auto reader = open_track(bytes, window, start, limits, wanted_rate)) return reader;
    return open_mp3(bytes, start, limits, wanted_rate);
  }

  const std::string& name;
  ByteSource bytes;
  HeaderWindow window;
  int64_t start;
};

}  // namespace

std::unique_ptr<AudioReader> open_audio(const AudioSource& source, const AudioLimits& limits,
                                        int wanted_rate) {
  return with_mixdown_check(OpenSource(source).open_reader(limits, wanted_rate));
}

std::optional<AudioInfo> probe_audio(const AudioSource& source, const AudioLimits& limits) {
  OpenSource file(source);
  if (const auto info = stated_track_info(file.bytes, file.window, file.start, limits)) return info;
  if (file.bytes.lacks_bytes()) {
    if (const auto info = mp3::stated_info(file.bytes, file.start, limits)) return info;
  }
  const std::unique_ptr<AudioReader> reader = file.open_reader(limits, 0);
  return reader ? std::optional(reader->info()) : std::nullopt;
}

std::optional<TimeSpans> find_missing_bytes(const AudioSource& source, const AudioLimits& limits,
                                            const TimeSpans& spans) {
  constexpr double kMarginSeconds = 0.002;  // A reader at another rate rounds another way.
  const std::unique_ptr<AudioReader> reader = OpenSource(source).open_reader(limits, 0);
  if (!reader) return std::nullopt;
  const AudioInfo info = reader->info();
  const auto sample_at = [&](double seconds) {
    return seconds > 0 ? int64_t(std::min<double>(seconds * info.sample_rate, info.samples)) : 0;
  };
  TimeSpans lacking;
  for (const auto& [offset, duration] : spans) {
    const int64_t first = sample_at(offset - kMarginSeconds);
    const int64_t end = duration < 0 ? info.samples : sample_at(offset + duration + kMarginSeconds);
    try {
      if (first < end) reader->require_bytes({first, end - first});
    } catch (const ClipError&) {
      lacking.emplace_back(offset, duration);
    }
  }
  return lacking;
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
