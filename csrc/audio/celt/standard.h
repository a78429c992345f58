// The constants and tables of RFC 6716, section 4.3. Bit counts named "eighths" are in 1/8 bit.
#pragma once

#include <cstdint>

namespace fastio::celt {

constexpr int kClockRate = 48000;
constexpr int kBands = 21;
constexpr int kBandSlots = 24;  // kBands, rounded up to whole vectors
// A frame has kShortSamples << scale samples, for a scale (the RFC's LM) of 0 to 3.
constexpr int kScales = 4;
constexpr int kShortSamples = 120, kLongSamples = 960;
constexpr int kOverlapSamples = 120;
constexpr int kMaxFrameBytes = 1275;
constexpr int kMaxBandBins = 176, kMaxCodedBins = 800;
constexpr int kMaxPulses = 128;
constexpr int kMaxFineBits = 8;
constexpr int kMinPeriod = 15, kMaxPeriod = 1022;
constexpr float kEmphasis = 0.8500061035f;
constexpr float kSilentEnergy = -28;  // as all energies, the base-2 logarithm of an amplitude
constexpr int kNoSpread = 0, kNormalSpread = 2, kAggressiveSpread = 3;

// In bins of the shortest frame, which are 200 Hz apart.
constexpr int kBandEdges[kBands + 1] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  10, 12,
                                        14, 16, 20, 24, 28, 34, 40, 48, 60, 78, 100};
constexpr int kBandWidths[kBandSlots] = {1, 1, 1, 1, 1, 1, 1, 1,  2,  2, 2,
                                         2, 4, 4, 4, 6, 6, 8, 12, 18, 22};
constexpr int kBandsOfBandwidth[4] = {13, 17, 19, 21};

constexpr float kMeanEnergies[kBandSlots] = {6.4375, 6.25,  5.75,   5.3125, 5.0625, 4.8125, 4.5,
                                             4.375,  4.875, 4.6875, 4.5625, 4.4375, 4.875,  4.625,
                                             4.3125, 4.5,   4.375,  4.625,  4.75,   4.4375, 3.75};
// In 1/32768, by scale: the share of a band's last energy that predicts its next, and the share
// of a band's residual that does not carry over to the bands above.
constexpr int kTimePrediction[kScales] = {29440, 26112, 21248, 16384};
constexpr int kBandLeak[kScales] = {30147, 22282, 12124, 6554};
constexpr int kIntraBandLeak = 4915;

// By scale, intra flag and band: the chance of a zero residual and the decay, both in 1/256.
constexpr uint8_t kEnergyModels[kScales][2][2 * kBands] = {
    {{72, 127, 65, 129, 66, 128, 65, 128, 64, 128, 62, 128, 64, 128, 64, 128, 92, 78,  92, 79,  92,
      78, 90,  79, 116, 41, 115, 40, 114, 40, 132, 26, 132, 26, 145, 17, 161, 12, 176, 10, 177, 11},
     {24, 179, 48, 138, 54, 135, 54, 132, 53, 134, 56, 133, 55, 132, 55, 132, 61, 114, 70, 96, 74,
      88, 75,  88, 87,  74, 89,  66, 91,  67, 100, 59, 108, 50, 120, 40, 122, 37, 97,  43, 78, 50}},
    {{83,  78, 84,  81, 88,  75, 86,  74, 87,  71, 90,  73, 93,  74,
      93,  74, 109, 40, 114, 36, 117, 34, 117, 34, 143, 17, 145, 18,
      146, 19, 162, 12, 165, 10, 178, 7,  189, 6,  190, 8,  177, 9},
     {23, 178, 54, 115, 63, 102, 66, 98,  69, 99,  74, 89,  71, 91,  73, 91,  78, 89, 86, 80, 92,
      66, 93,  64, 102, 59, 103, 60, 104, 60, 117, 52, 123, 44, 138, 35, 133, 31, 97, 38, 77, 45}},
    {{61,  90, 93,  60, 105, 42, 107, 41, 110, 45, 116, 38, 113, 38,
      112, 38, 124, 26, 132, 27, 136, 19, 140, 20, 155, 14, 159, 16,
      158, 18, 170, 13, 177, 10, 187, 8,  192, 6,  175, 9,  159, 10},
     {21, 178, 59, 110, 71, 86,  75, 85,  84, 83,  91, 66,  88, 73,  87, 72,  92, 75, 98, 72, 105,
      58, 107, 54, 115, 52, 114, 55, 112, 56, 129, 51, 132, 40, 150, 33, 140, 29, 98, 35, 77, 42}},
    {{42,  121, 96,  66, 108, 43, 111, 40, 117, 44, 123, 32, 120, 36,
      119, 33,  127, 33, 134, 34, 139, 21, 147, 23, 152, 20, 158, 25,
      154, 26,  166, 21, 173, 16, 184, 13, 184, 10, 150, 13, 139, 15},
     {22,  178, 63,  114, 74,  82, 84,  83, 92,  82, 103, 62, 96,  72,
      96,  67,  101, 73,  107, 72, 113, 55, 118, 52, 125, 52, 118, 52,
      117, 55,  135, 49,  137, 39, 157, 32, 145, 29, 97,  33, 77,  40}}};

// The chances of each symbol, which add up to a power of two.
constexpr uint8_t kTapsetChances[] = {2, 1, 1};
constexpr uint8_t kSmallResidualChances[] = {2, 1, 1};
constexpr uint8_t kSpreadChances[] = {7, 2, 21, 2};
constexpr uint8_t kTrimChances[] = {2, 2, 5, 10, 22, 46, 22, 10, 5, 2, 2};

// By scale, transient flag, tf_select and the band's flag: the octaves of frequency resolution
// that a band gains at the cost of time resolution.
constexpr int8_t kResolutionChanges[kScales][2][2][2] = {{{{0, -1}, {0, -1}}, {{0, -1}, {0, -1}}},
                                                         {{{0, -1}, {0, -2}}, {{1, 0}, {1, -1}}},
                                                         {{{0, -2}, {0, -3}}, {{2, 0}, {1, -1}}},
                                                         {{{0, -2}, {0, -3}}, {{3, 0}, {1, -1}}}};

// By quality and band, in 1/32 bit for each bin.
constexpr int kQualities = 11;
constexpr uint8_t kStaticAllocation[kQualities][kBandSlots] = {
    {},
    {90, 80, 75, 69, 63, 56, 49, 40, 34, 29, 20, 18, 10},
    {110, 100, 90, 84, 78, 71, 65, 58, 51, 45, 39, 32, 26, 20, 12},
    {118, 110, 103, 93, 86, 80, 75, 70, 65, 59, 53, 47, 40, 31, 23, 15, 4},
    {126, 119, 112, 104, 95, 89, 83, 78, 72, 66, 60, 54, 47, 39, 32, 25, 17, 12, 1},
    {134, 127, 120, 114, 103, 97, 91, 85, 78, 72, 66, 60, 54, 47, 41, 35, 29, 23, 16, 10, 1},
    {144, 137, 130, 124, 113, 107, 101, 95, 88, 82, 76, 70, 64, 57, 51, 45, 39, 33, 26, 15, 1},
    {152, 145, 138, 132, 123, 117, 111, 105, 98, 92, 86, 80, 74, 67, 61, 55, 49, 43, 36, 20, 1},
    {162, 155, 148, 142, 133, 127, 121, 115, 108, 102, 96, 90, 84, 77, 71, 65, 59, 53, 46, 30, 1},
    {172, 165, 158, 152, 143, 137, 131, 125, 118, 112, 106,
     100, 94,  87,  81,  75,  69,  63,  56,  45,  20},
    {200, 200, 200, 200, 200, 200, 200, 200, 198, 193, 188,
     183, 178, 173, 168, 163, 158, 153, 148, 129, 104}};

// By scale, channels and band: the most that a bin can use, in 1/32 bit, less 64.
constexpr uint8_t kBinCaps[kScales][2][kBandSlots] = {
    {{224, 224, 224, 224, 224, 224, 224, 224, 160, 160, 160,
      160, 185, 185, 185, 178, 178, 168, 134, 61,  37},
     {224, 224, 224, 224, 224, 224, 224, 224, 240, 240, 240,
      240, 207, 207, 207, 198, 198, 183, 144, 66,  40}},
    {{160, 160, 160, 160, 160, 160, 160, 160, 185, 185, 185,
      185, 193, 193, 193, 183, 183, 172, 138, 64,  38},
     {240, 240, 240, 240, 240, 240, 240, 240, 207, 207, 207,
      207, 204, 204, 204, 193, 193, 180, 143, 66,  40}},
    {{185, 185, 185, 185, 185, 185, 185, 185, 193, 193, 193,
      193, 193, 193, 193, 183, 183, 172, 138, 65,  39},
     {207, 207, 207, 207, 207, 207, 207, 207, 204, 204, 204,
      204, 201, 201, 201, 188, 188, 176, 141, 66,  40}},
    {{193, 193, 193, 193, 193, 193, 193, 193, 193, 193, 193,
      193, 194, 194, 194, 184, 184, 173, 139, 65,  39},
     {204, 204, 204, 204, 204, 204, 204, 204, 201, 201, 201,
      201, 198, 198, 198, 187, 187, 175, 140, 66,  40}}};

// The eighths that it takes to tell this many things apart, rounded up.
constexpr uint8_t kChoiceEighths[] = {0,  0,  8,  13, 16, 19, 21, 23, 24, 26, 27, 28,
                                      29, 30, 31, 32, 32, 33, 34, 34, 35, 36, 36};

constexpr int kSpreadFactors[4] = {0, 15, 10, 5};

// For 2, 4, 8 and 16 blocks, from that index on: each block's place in sequency order.
constexpr uint8_t kSequencyOrder[32] = {0,  0, 1, 0, 3,  0, 2,  1, 7,  0, 4, 3, 6,  1, 5,  2,
                                        15, 0, 8, 7, 12, 3, 11, 4, 14, 1, 9, 6, 13, 2, 10, 5};

// By tapset: the pitch filter's middle tap and those one and two samples from it.
constexpr float kPitchTaps[3][3] = {{0.3066406250f, 0.2170410156f, 0.1296386719f},
                                    {0.4638671875f, 0.2680664062f, 0},
                                    {0.7998046875f, 0.1000976562f, 0}};

// The generator of noise.
constexpr uint32_t kNoiseFactor = 1664525, kNoiseStep = 1013904223;

}  // namespace fastio::celt
