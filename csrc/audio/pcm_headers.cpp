// The headers of AIFF, AU and NIST SPHERE.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "audio/pcm_reader.h"
#include "error.h"

namespace fastio {
namespace {

constexpr PcmEncoding kMuLaw{PcmType::kMuLaw, 1, false}, kALaw{PcmType::kALaw, 1, false};

std::string_view text_at(const ByteSource& bytes, HeaderWindow& window, int64_t position,
                         int count) {
  const uint8_t* const found = window.peek(bytes, position, count);
  return found ? std::string_view(reinterpret_cast<const char*>(found), count) : "";
}

[[noreturn]] void fail_header(const char* format) {
  throw ClipError(std::string("the file is cut off or damaged: its ") + format +
                  " header is not valid");
}

// Holds `layout` to the size that its header claims. Writers that cannot seek back leave 0, or a
// size of about 2 GiB or more.
PcmLayout sized(PcmLayout layout, uint64_t claimed_bytes, const ByteSource& bytes) {
  constexpr uint64_t kMinPlaceholderBytes = 0x7F000000;
  const uint64_t available = std::max<int64_t>(0, bytes.size() - layout.start_byte);
  layout.states_length = claimed_bytes > 0 && claimed_bytes <= available;
  if (claimed_bytes > available && claimed_bytes < kMinPlaceholderBytes) {
    fail_short_of(claimed_bytes, available);
  }
  layout.size_bytes = layout.states_length ? claimed_bytes : available;
  return layout;
}

std::optional<PcmEncoding> aiff_encoding(std::string name, int bits) {
  for (char& letter : name) letter |= 0x20;
  if (name == "ulaw") return kMuLaw;
  if (name == "alaw") return kALaw;
  if (name == "fl32") return PcmEncoding{PcmType::kFloat, 4, true};
  if (name == "fl64") return PcmEncoding{PcmType::kFloat, 8, true};
  const bool is_plain = name == "none" || name == "twos" || name == "sowt";
  if (!is_plain || bits < 1 || bits > 32) return std::nullopt;
  return PcmEncoding{PcmType::kSigned, (bits + 7) / 8, name != "sowt"};
}

// The value of a line such as "sample_rate -i 16000", or "".
std::string_view sphere_field(std::string_view header, const std::string& name) {
  const size_t line = header.find('\n' + name + " -");
  if (line == header.npos) return "";
  std::string_view rest = header.substr(line + name.size() + 3);
  rest = rest.substr(0, rest.find_first_of("\r\n"));
  rest = rest.substr(0, rest.find_last_not_of(' ') + 1);
  return rest.substr(rest.find(' ') + 1);
}

int64_t to_integer(std::string_view text) {
  int64_t value = 0;
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  std::from_chars(text.data(), text.data() + text.size(), value);
  return std::clamp<int64_t>(value, 0, int64_t{1} << 40);
}

}  // namespace

std::optional<PcmLayout> parse_aiff(const ByteSource& bytes, HeaderWindow& window, int64_t start) {
  constexpr int kMaxChunks = 4096;
  const std::string form(text_at(bytes, window, start, 12));
  if (form.substr(0, 4) != "FORM" || form.substr(8, 3) != "AIF") return std::nullopt;
  std::string format;
  int64_t position = start + 12, data_byte = 0, data_bytes = 0;
  for (int chunk = 0; format.empty() || !data_byte; ++chunk) {
    const std::string head(text_at(bytes, window, position, 8));
    if (head.empty() || chunk == kMaxChunks) fail_header("AIFF");
    const int64_t size = big_endian(head.substr(4));
    if (head.substr(0, 4) == "COMM") {
      const bool names_codec = form[11] == 'C' && size >= 22;
      format = text_at(bytes, window, position + 8, names_codec ? 22 : 18);
      if (format.empty()) fail_header("AIFF");
      if (!names_codec) format += "NONE";
    } else if (head.substr(0, 4) == "SSND") {
      const int64_t gap = big_endian(text_at(bytes, window, position + 8, 4));
      data_byte = position + 16 + gap;
      data_bytes = std::max<int64_t>(0, size - 8 - gap);
    }
    position += 8 + size + size % 2;
  }
  const auto number = [&](int at, int count) { return big_endian(format.substr(at, count)); };
  const std::optional<PcmEncoding> encoding = aiff_encoding(format.substr(18), number(6, 2));
  if (!encoding) return std::nullopt;
  // An 80-bit float: a sign, 15 bits of exponent and 64 of mantissa.
  const double rate = std::ldexp(double(number(10, 8)), int(number(8, 2)) - 16383 - 63);
  const PcmLayout layout{int64_t(std::min(rate, 0x1p40)), int(number(0, 2)), *encoding, data_byte};
  return sized(layout, data_bytes, bytes);
}

std::optional<PcmLayout> parse_au(const ByteSource& bytes, HeaderWindow& window, int64_t start) {
  constexpr int kHeaderBytes = 24;
  const std::string_view magic = text_at(bytes, window, start, 4);
  const bool is_big_endian = magic == ".snd";
  if (!is_big_endian && magic != "dns.") return std::nullopt;
  const uint8_t* const header = window.peek(bytes, start, kHeaderBytes);
  const auto field = [&](int i) -> int64_t {
    return load_unsigned(header + 4 * i, 4, is_big_endian);
  };
  if (!header || field(1) < kHeaderBytes || field(5) > INT32_MAX) fail_header("AU");
  const int64_t code = field(3);
  PcmEncoding encoding = code == 1 ? kMuLaw : kALaw;
  if (code >= 2 && code <= 5) {
    encoding = {PcmType::kSigned, int(code) - 1, is_big_endian};
  } else if (code == 6 || code == 7) {
    encoding = {PcmType::kFloat, code == 6 ? 4 : 8, is_big_endian};
  } else if (code != 1 && code != 27) {
    return std::nullopt;
  }
  return sized({field(4), int(field(5)), encoding, start + field(1)}, field(2), bytes);
}

std::optional<PcmLayout> parse_sphere(const ByteSource& bytes, HeaderWindow& window,
                                      int64_t start) {
  constexpr int64_t kMaxHeaderBytes = 1 << 20;
  const std::string_view magic = text_at(bytes, window, start, 16);
  if (magic.substr(0, 7) != "NIST_1A") return std::nullopt;
  const int64_t header_bytes = to_integer(magic.substr(8));
  if (header_bytes < 16 || header_bytes > std::min(kMaxHeaderBytes, bytes.size() - start)) {
    fail_header("SPHERE");
  }
  ByteWindow file(bytes, 0);
  const std::string_view header = file.view(start, header_bytes);
  const std::string_view coding = sphere_field(header, "sample_coding");
  const std::string_view order = sphere_field(header, "sample_byte_format");
  const int64_t width = to_integer(sphere_field(header, "sample_n_bytes"));
  const int channels =
      std::min<int64_t>(to_integer(sphere_field(header, "channel_count")), 1 << 16);
  PcmEncoding encoding = coding == "alaw" ? kALaw : kMuLaw;
  if (coding.empty() || coding == "pcm") {
    const bool has_order = width == 1 || order == "01" || order == "10";
    if (width < 1 || width > 4 || !has_order) return std::nullopt;
    encoding = {PcmType::kSigned, int(width), order == "10"};
  } else if (coding.find("law,embedded") != coding.npos) {
    throw ClipError(
        "it is SPHERE with compressed mu-law or A-law, which fastio cannot decode; convert it "
        "with: sph2pipe -f wav IN.sph OUT.wav");
  } else if (coding != "ulaw" && coding != "mu-law" && coding != "alaw") {
    return std::nullopt;
  }
  const int64_t available = bytes.size() - start - header_bytes;
  const int64_t one_channel = to_integer(sphere_field(header, "sample_count")) * encoding.bytes;
  // Some writers count the samples of all channels together.
  if (one_channel * channels > available && one_channel != available) {
    fail_short_of(one_channel * channels, available);
  }
  return PcmLayout{to_integer(sphere_field(header, "sample_rate")),
                   channels,
                   encoding,
                   start + header_bytes,
                   available,
                   one_channel > 0};
}

std::optional<PcmLayout> parse_g711(const ByteSource& bytes, HeaderWindow& window,
                                    const std::string& name) {
  constexpr int kTelephoneRate = 8000;
  std::string suffix = name.substr(std::min(name.size(), name.rfind('.')));
  for (char& letter : suffix) letter |= 0x20;
  const bool is_mu_law = suffix == ".ulaw" || suffix == ".mulaw" || suffix == ".ul";
  if (!is_mu_law && suffix != ".alaw" && suffix != ".al") return std::nullopt;
  // Content still comes first, also where a library has to decode it.
  const std::string_view magic = text_at(bytes, window, 0, 4);
  for (const char* known : {"RIFF", "FORM", ".snd", "NIST", "OggS", "caff", "riff"}) {
    if (magic == known) return std::nullopt;
  }
  return PcmLayout{kTelephoneRate, 1, is_mu_law ? kMuLaw : kALaw, 0, bytes.size(), false};
}

}  // namespace fastio
