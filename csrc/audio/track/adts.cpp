// Bare AAC: frames with a header each (ISO/IEC 14496-3, annex 1.A). A place is a frame's byte.
#include "audio/track/container.h"
#include "error.h"

namespace fastio::track {
namespace {

constexpr int kHeaderBytes = 7;

struct Header {
  int config;  // as an AudioSpecificConfig
  int header_bytes;
  int frame_bytes;
  int blocks;
};

std::optional<Header> header_at(ByteWindow& file, int64_t position) {
  if (file.size() - position < kHeaderBytes) return std::nullopt;
  const uint64_t bits = file.number(position, kHeaderBytes);
  const auto field = [&](int shift, int width) { return int(bits >> shift & ((1 << width) - 1)); };
  const Header header{(field(38, 2) + 1) << 11 | field(34, 4) << 7 | field(30, 3) << 3,
                      kHeaderBytes + (field(40, 1) ? 0 : 2), field(13, 13), field(0, 2) + 1};
  const bool is_valid = (field(40, 16) & 0xFFF6) == 0xFFF0 && field(34, 4) < 13 &&
                        header.frame_bytes >= header.header_bytes;
  return is_valid ? std::optional(header) : std::nullopt;
}

class Adts final : public Container {
 public:
  Adts(int64_t start, int config) : start_(start), config_(config) {}

  void walk(ByteWindow& file, std::optional<int64_t> place, const Visit& visit) const override {
    for (int64_t position = place.value_or(start_); position < file.size();) {
      const std::optional<Header> header = header_at(file, position);
      if (!header) {
        position = skip_tag(file, position);
        continue;
      }
      if (header->config != config_) {
        throw ClipError("its sample rate or channels change mid-stream; re-encode it");
      }
      if (header->blocks > 1) fail_damaged("an AAC frame", position);
      if (header->frame_bytes > file.size() - position) fail_incomplete();
      StoredPacket packet;
      packet.byte = position + header->header_bytes;
      packet.size_bytes = header->frame_bytes - header->header_bytes;
      packet.place = position;
      if (!visit(packet)) return;
      position += header->frame_bytes;
    }
  }

  Trim trim(ByteWindow&, const Tally&) const override { return {}; }

 private:
  [[noreturn]] static void fail_incomplete() {
    throw ClipError("the file is cut off: its last AAC frame is incomplete");
  }

  // Taggers add to the end, and the joined pieces of a web stream each have a tag.
  static int64_t skip_tag(ByteWindow& file, int64_t position) {
    constexpr int kId3v1Bytes = 128;
    const std::string_view text = file.view_up_to(position, kId3HeaderBytes);
    if (text.substr(0, 3) == "TAG") return position + kId3v1Bytes;
    if (text.substr(0, 8) == "APETAGEX") return file.size();
    if (text.substr(0, 3) == "ID3" && text.size() == kId3HeaderBytes) {
      return position + id3_tag_bytes(reinterpret_cast<const uint8_t*>(text.data()));
    }
    if (text.size() < kHeaderBytes && text[0] == '\xFF') fail_incomplete();
    if (text.size() < kHeaderBytes) return file.size();  // too little to have been a frame
    fail_damaged("an AAC frame", position);
  }

  const int64_t start_;
  const int config_;
};

}  // namespace

std::unique_ptr<Container> parse_adts(ByteWindow& file, int64_t start) {
  const std::optional<Header> first = header_at(file, start);
  if (!first || first->blocks > 1 || !header_at(file, start + first->frame_bytes)) return nullptr;
  const char config[] = {char(first->config >> 8), char(first->config)};
  const std::optional<Codec> codec = Codec::of_aac({config, sizeof config});
  const bool states_channels = first->config >> 3 & 7;
  if (!codec || !states_channels) return nullptr;
  auto container = std::make_unique<Adts>(start, first->config);
  container->codec = *codec;
  return container;
}

}  // namespace fastio::track
