#include "audio/codec/decode.h"

#include <algorithm>
#include <climits>
#include <list>

#include "audio/ffmpeg/decoder.h"
#include "audio/flac.h"
#include "audio/mixdown.h"
#include "audio/ogg/opus.h"
#include "audio/pcm.h"
#include "error.h"

namespace fastio {
namespace {

[[noreturn]] void fail_missing() { throw ClipError("the file is damaged: packets are missing"); }

const ffmpeg::Library& required_ffmpeg() {
  if (const ffmpeg::Library* const av = ffmpeg::library()) return *av;
  throw ClipError("FFmpeg is no longer in use");
}

void decode_opus(const Codec& codec, int sample_rate, const SpanPackets& packets,
                 const SpanOutput& out) {
  OpusSpan span(codec, sample_rate);
  std::optional<int64_t> origin;
  packets([&](Packet packet, int64_t first, int) {
    if (!origin) origin = first;
    span.add(packet);
  });
  span.decode(-origin.value_or(0), out.count, out.channel, out.samples, out.stride);
}

// The frames and a header make a FLAC file of their own.
void decode_flac(const Codec& codec, const SpanPackets& packets, const SpanOutput& out) {
  std::string file = codec.setup;
  std::optional<int64_t> origin;
  packets([&](Packet packet, int64_t first, int) {
    if (!origin) origin = first;
    file += packet;
  });
  ByteSource bytes({"", 0, int64_t(file.size()), reinterpret_cast<const uint8_t*>(file.data())});
  HeaderWindow window;
  const auto reader = open_flac(bytes, window, 0, {0, INT_MAX, INT_MAX});
  const SampleSpan span{-origin.value_or(0), out.count};
  if (span.first < 0 || span.first + span.count > reader->info().samples) fail_missing();
  if (out.channel != kAllChannels || out.stride == out.count) {
    return reader->read(span, out.channel, out.samples);
  }
  for (int row = 0; row < codec.channels; ++row) {
    reader->read(span, row, out.samples + row * out.stride);
  }
}

// Writes `count` samples of a frame, from `skip` on, at `at`.
void write_frame(const Codec& codec, const ffmpeg::AVFrame& frame, int64_t skip, int64_t count,
                 const SpanOutput& out, int64_t at) {
  const bool is_reordered = codec.kind == CodecKind::kVorbis && codec.has_vorbis_order;
  const auto plane = [&](int channel) {
    const int place = is_reordered ? codec.wav_place(channel) : channel;
    return reinterpret_cast<const float*>(frame.planes[place]) + skip;
  };
  float* const target = out.samples + at;
  if (out.channel == kAllChannels) {
    for (int row = 0; row < codec.channels; ++row) {
      std::copy_n(plane(row), count, target + row * out.stride);
    }
    return;
  }
  std::copy_n(plane(std::max(out.channel, 0)), count, target);
  for (int channel = 1; out.channel == kChannelMean && channel < codec.channels; ++channel) {
    add_to_mean(plane(channel), count, channel, codec.channels, target);
  }
}

void decode_frames(ffmpeg::Decoder& decoder, const Codec& codec, const SpanPackets& packets,
                   const SpanOutput& out) {
  int64_t done = 0;
  packets([&](Packet packet, int64_t first, int count) {
    const ffmpeg::AVFrame& frame = decoder.decode(packet);
    const int64_t end = std::min(first + count, out.count);
    if (end <= done) return;
    if (decoder.sample_rate() != codec.sample_rate || decoder.channels() != codec.channels) {
      throw ClipError("its sample rate or channels change mid-stream; re-encode it");
    }
    if (first > done || frame.samples != count || frame.format != ffmpeg::kPlanarFloats) {
      fail_missing();
    }
    write_frame(codec, frame, done - first, end - done, out, done);
    done = end;
  });
  if (done < out.count) fail_missing();
}

// Building Vorbis's codebooks takes as long as decoding some seconds, and a corpus has few sets of
// them. So each thread keeps the decoders that it used last.
void decode_vorbis(const Codec& codec, const SpanPackets& packets, const SpanOutput& out) {
  struct Kept {
    Kept(const ffmpeg::Library& av, const std::string& setup)
        : setup(setup), decoder(av, "vorbis", setup) {}
    std::string setup;
    ffmpeg::Decoder decoder;
  };
  constexpr size_t kMaxKept = 4;
  thread_local std::list<Kept> kept;
  std::list<Kept> in_use;  // A decoder that fails is not kept.
  const auto found = std::find_if(kept.begin(), kept.end(),
                                  [&](const Kept& each) { return each.setup == codec.setup; });
  if (found == kept.end()) {
    in_use.emplace_back(required_ffmpeg(), codec.setup);
  } else {
    in_use.splice(in_use.end(), kept, found);
  }
  decode_frames(in_use.front().decoder, codec, packets, out);
  in_use.front().decoder.flush();
  kept.splice(kept.begin(), in_use);
  if (kept.size() > kMaxKept) kept.pop_back();
}

}  // namespace

bool can_decode(CodecKind kind) {
  if (needs_ffmpeg(kind)) return ffmpeg::library();
  return kind == CodecKind::kFlac || (kind == CodecKind::kOpus && has_libopus());
}

void decode_span(const Codec& codec, int sample_rate, const SpanPackets& packets,
                 const SpanOutput& out) {
  if (codec.kind == CodecKind::kOpus) {
    decode_opus(codec, sample_rate, packets, out);
  } else if (codec.kind == CodecKind::kFlac) {
    decode_flac(codec, packets, out);
  } else if (codec.kind == CodecKind::kVorbis) {
    decode_vorbis(codec, packets, out);
  } else {
    // A new one each time: a flush would not reset the noise that stands in for some bands.
    ffmpeg::Decoder decoder(required_ffmpeg(), "aac", codec.setup);
    decode_frames(decoder, codec, packets, out);
  }
  for (int row = 0; row < (out.channel == kAllChannels ? codec.channels : 1); ++row) {
    check_finite(out.samples + row * out.stride, out.count);
  }
}

void measure_aac(Codec& codec, Packet first) {
  ffmpeg::Decoder decoder(required_ffmpeg(), "aac", codec.setup);
  codec.packet_samples = decoder.decode(first).samples;
  codec.sample_rate = decoder.sample_rate();
  codec.channels = decoder.channels();
}

int opus_decoding_rate(int own_rate, int coded_rate, int wanted_rate) {
  if (wanted_rate <= own_rate) {
    return std::count(std::begin(kOpusRates), std::end(kOpusRates), wanted_rate) ? wanted_rate
                                                                                 : own_rate;
  }
  // A header may understate the band. But libopus is not to do any upsampling, which leaves
  // images that soxr's does not.
  const int needed = std::max(own_rate, std::min(wanted_rate, coded_rate));
  return *std::lower_bound(std::begin(kOpusRates), std::end(kOpusRates) - 1, needed);
}

}  // namespace fastio
