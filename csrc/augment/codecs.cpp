#include "augment/codecs.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

#include "audio/memory_file.h"
#include "audio/reader.h"
#include "augment/loops.h"
#include "error.h"

namespace fastio {
namespace {

template <typename Library>
Library library_of(const CodecSettings& codec) {
  Library library;
  if (codec.functions.size() * sizeof(uintptr_t) != sizeof library) {
    throw std::invalid_argument("the codec has the wrong number of functions");
  }
  std::memcpy(&library, codec.functions.data(), sizeof library);
  return library;
}

void require(bool has_succeeded, const char* codec) {
  if (!has_succeeded) throw ClipError(std::string("the ") + codec + " codec failed on it");
}

// The calls of opus.h that are needed.
struct Libopus {
  void* (*create_encoder)(int32_t rate, int channels, int application, int* error);
  int (*control_encoder)(void*, int request, ...);
  int32_t (*encode)(void*, const float* in, int samples, uint8_t* packet, int32_t room);
  void (*destroy_encoder)(void*);
  void* (*create_decoder)(int32_t rate, int channels, int* error);
  int (*decode)(void*, const uint8_t* packet, int32_t bytes, float* out, int samples, int use_fec);
  void (*destroy_decoder)(void*);
};

constexpr int kMostLateSamples = 3;

// SILK's own resampling misses the delay that the encoder states. These are measured.
int late_samples(uint8_t first_byte, int sample_rate) {
  const int configuration = first_byte >> 3;
  if (sample_rate < 24000 || configuration >= 12) return 0;
  const bool is_narrowband = configuration < 4;
  return (is_narrowband ? kMostLateSamples : -2) * sample_rate / 48000;
}

void through_opus(const CodecSettings& codec, float* samples, int64_t count) {
  constexpr int kForAudio = 2049, kSetBitrate = 4002, kSetComplexity = 4010, kGetLookahead = 4027;
  // The encoder's deepest search takes several times as long, to hide what is wanted here.
  constexpr int32_t kComplexity = 1;
  constexpr int kFramesPerSecond = 50, kMaxPacketBytes = 1275;
  const auto opus = library_of<Libopus>(codec);
  using Owned = std::unique_ptr<void, void (*)(void*)>;
  int error = 0;
  const Owned encoder(opus.create_encoder(codec.sample_rate, 1, kForAudio, &error),
                      opus.destroy_encoder);
  const Owned decoder(opus.create_decoder(codec.sample_rate, 1, &error), opus.destroy_decoder);
  int32_t delay = 0;
  require(encoder && decoder &&
              !opus.control_encoder(encoder.get(), kSetBitrate, int32_t(codec.strength)) &&
              !opus.control_encoder(encoder.get(), kSetComplexity, kComplexity) &&
              !opus.control_encoder(encoder.get(), kGetLookahead, &delay),
          "Opus");
  const int frame = codec.sample_rate / kFramesPerSecond;
  std::vector<float> padded((count + delay + kMostLateSamples + frame - 1) / frame * frame);
  std::copy_n(samples, count, padded.begin());
  double lateness = 0;
  for (float* at = padded.data(); at < padded.data() + padded.size(); at += frame) {
    uint8_t packet[kMaxPacketBytes];
    const int32_t bytes = opus.encode(encoder.get(), at, frame, packet, sizeof packet);
    require(bytes > 0 && opus.decode(decoder.get(), packet, bytes, at, frame, 0) == frame, "Opus");
    lateness += late_samples(packet[0], codec.sample_rate);
  }
  std::copy_n(padded.begin() + delay + std::lround(lateness * frame / padded.size()), count,
              samples);
}

// The calls of sndfile.h that are needed.
struct Libsndfile {
  struct Info {
    int64_t frames;
    int sample_rate, channels, format, sections, seekable;
  };

  void* (*open)(const FileCallbacks*, int mode, Info*, void* context);
  int (*command)(void*, int command, void* data, int bytes);
  int64_t (*write)(void*, const float*, int64_t count);
  int64_t (*read)(void*, float*, int64_t count);
  int (*close)(void*);
};

constexpr int kRead = 0x10, kWrite = 0x20, kMp3Format = 0x230082, kRawGsmFormat = 0x040020;

// A file in memory that libsndfile writes, and may then read.
class EncodedFile {
 public:
  EncodedFile(const CodecSettings& codec, int format)
      : library(library_of<Libsndfile>(codec)), info_{0, codec.sample_rate, 1, format, 0, 0} {}

  std::unique_ptr<void, int (*)(void*)> open(int mode) {
    static constexpr FileCallbacks kCallbacks = {
        [](void* file) -> int64_t { return self(file).bytes.size(); }, seek, read, write,
        [](void* file) { return self(file).position_; }};
    Libsndfile::Info info = info_;
    position_ = 0;
    return {library.open(&kCallbacks, mode, &info, this), library.close};
  }

  const Libsndfile library;
  std::vector<uint8_t> bytes;

 private:
  static EncodedFile& self(void* file) { return *static_cast<EncodedFile*>(file); }

  static int64_t seek(int64_t offset, int whence, void* file) {
    int64_t& position = self(file).position_;
    const int64_t size = self(file).bytes.size();
    offset += whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position : size;
    return offset < 0 ? -1 : position = offset;
  }

  static int64_t read(void* out, int64_t count, void* file) {
    EncodedFile& from = self(file);
    count = std::min<int64_t>(count, from.bytes.size() - from.position_);
    if (count <= 0) return 0;
    std::memcpy(out, &from.bytes[from.position_], count);
    from.position_ += count;
    return count;
  }

  static int64_t write(const void* in, int64_t count, void* file) try {
    EncodedFile& to = self(file);
    to.bytes.resize(std::max<size_t>(to.bytes.size(), to.position_ + count));
    std::copy_n(static_cast<const uint8_t*>(in), count, to.bytes.begin() + to.position_);
    to.position_ += count;
    return count;
  } catch (const std::bad_alloc&) {  // It must not pass through the library.
    return 0;
  }

  const Libsndfile::Info info_;
  int64_t position_ = 0;
};

void through_gsm(const CodecSettings& codec, float* samples, int64_t count) {
  sample_loops().clamp(samples, count, 1);  // It would wrap around.
  EncodedFile encoded(codec, kRawGsmFormat);
  auto file = encoded.open(kWrite);
  require(file && encoded.library.write(file.get(), samples, count) == count, "GSM");
  file.reset();
  file = encoded.open(kRead);
  require(file && encoded.library.read(file.get(), samples, count) == count, "GSM");
}

void through_mp3(const CodecSettings& codec, float* samples, int64_t count) {
  constexpr int kSetCompressionLevel = 0x1301, kSetBitrateMode = 0x1305;
  // LAME's delay and a decoder's. A tag states them, but only in a frame that has room for it.
  constexpr int64_t kDelay = 576 + 529;
  EncodedFile encoded(codec, kMp3Format);
  const Libsndfile& library = encoded.library;
  auto file = encoded.open(kWrite);
  require(!!file, "MP3");
  double level = codec.strength;
  int constant_bitrate = 0;
  library.command(file.get(), kSetCompressionLevel, &level, sizeof level);
  library.command(file.get(), kSetBitrateMode, &constant_bitrate, sizeof constant_bitrate);
  require(library.write(file.get(), samples, count) == count, "MP3");
  file.reset();
  const auto reader = open_audio({"", 0, int64_t(encoded.bytes.size()), encoded.bytes.data()},
                                 {1e9, 1, codec.sample_rate});
  const int64_t decoded = reader ? reader->info().samples : 0;
  require(decoded == count || decoded >= count + kDelay, "MP3");
  reader->read({decoded == count ? 0 : kDelay, count}, 0, samples);
}

}  // namespace

void round_trip(const CodecSettings& codec, float* samples, int64_t count) {
  switch (codec.name) {
    case CodecName::kMuLaw:
      return sample_loops().through_mu_law(samples, count);
    case CodecName::kALaw:
      return sample_loops().through_a_law(samples, count);
    case CodecName::kOpus:
      return through_opus(codec, samples, count);
    case CodecName::kMp3:
      return through_mp3(codec, samples, count);
    case CodecName::kGsm:
      return through_gsm(codec, samples, count);
  }
}

}  // namespace fastio
