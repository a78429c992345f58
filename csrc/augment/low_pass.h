// A band limit like that of resampling down and up again, at any frequency.
#pragma once

#include <vector>

namespace fastio {

// A sinc under a Kaiser window, with an odd number of taps. It passes up to 0.91 of `edge`, a part
// of the sample rate, and is about 100 dB down from there on.
std::vector<float> low_pass_taps(double edge);

}  // namespace fastio
