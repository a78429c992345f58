// The L2 norm of each frame's magnitude spectrum, without computing the spectrum.
#pragma once

#include <cstdint>

namespace fastio {

// A TrackFunction of pipeline/recipe.h. `Energy.kernel_inputs` in fastio/features/prosody.py
// lists the settings.
void frame_energies(const float* clip, int64_t samples, const float* window, int64_t window_length,
                    const double* settings, int64_t, float* out, int64_t frames);

}  // namespace fastio
