"""Fourier transforms, against numpy's."""

import numpy as np
import pytest

from tests.support.cases import Cases, both_ways


def parts(values):
    return np.stack([values.real, values.imag], -1)


def test_every_kind_of_length():
    g = Cases(20)
    for length in (1, 2, 3, 4, 8, 12, 17, 45, 49, 64, 400):
        signal = g.random.normal(size=(2, length, 2)) @ [1, 1j]
        x = g.input(value=parts(signal))
        g.expect(g.DFT(x), parts(np.fft.fft(signal)))
        g.expect(g.DFT(x, inverse=1), parts(np.fft.ifft(signal)))
    g.verify(1e-13)


@both_ways
def test_real_signals_axes_and_lengths(varies):
    g = Cases(20, varies)
    signal = g.normal(3, 10, 7)
    x = g.sized(value=signal[..., None], axes=[0, 1, 2])
    for axis, length in ((1, None), (-2, None), (0, 5), (1, 6), (1, 7)):
        given = (None if length is None else np.int64(length), np.int64(axis))
        spectrum = np.fft.rfft(signal, length, axis % 4)
        half = g.DFT(x, *given, onesided=1)
        g.expect(half, parts(spectrum))
        restored = np.fft.irfft(spectrum, length, axis % 4)[..., None]
        g.expect(g.DFT(half, *given, onesided=1, inverse=1), restored)
    g.verify(noise=5e-7)  # The zeros that fill a short signal come back as rounding errors.


@both_ways
def test_short_time_transform(varies):
    g = Cases(17, varies)
    signal = g.normal(2, 50)
    x = g.sized(value=signal[..., None], axes=[0, 1])
    frames = np.lib.stride_tricks.sliding_window_view(signal, 12, 1)[:, ::5]
    window, step = g.HannWindow(np.int64(12)), np.int64(5)
    hann = np.hanning(13)[:-1].astype(np.float32)
    g.expect(g.STFT(x, step, window), parts(np.fft.rfft(frames * hann)))
    flat = g.Squeeze(x, np.array([2]))
    g.expect(g.STFT(flat, np.reshape(step, 1), window), parts(np.fft.rfft(frames * hann)))
    g.expect(g.STFT(x, step, None, np.int64(12), onesided=0), parts(np.fft.fft(frames)))
    g.expect(g.DFT(x), parts(np.fft.fft(signal)))
    g.verify()


@pytest.mark.parametrize("length", [16, 20])
def test_an_exported_phase_is_not_left_to_rounding(length):
    g = Cases(17)
    signal = np.concatenate([np.full((1, length), -0.03, np.float32), g.normal(1, 200)], 1)
    hann = np.hanning(length + 1)[:-1].astype(np.float32)
    spectrum = g.STFT(g.input(value=signal), np.int64(5), hann)
    # How PyTorch exports `angle`.
    real, imaginary = (g.Gather(spectrum, np.int64(part), axis=3) for part in (0, 1))
    zero, pi, slope = np.float32(0), np.float32(np.pi), g.Atan(g.Div(imaginary, real))
    turned = g.Where(g.Greater(imaginary, zero), g.Add(slope, pi), g.Sub(slope, pi))
    ((phases,),) = g.run(g.Where(g.Less(real, zero), turned, slope))
    sums = np.lib.stride_tricks.sliding_window_view(signal[0], length)[::5] @ hann
    assert sums.min() < 0 < sums.max()
    np.testing.assert_allclose(phases[:, 0], np.where(sums < 0, pi, 0), atol=1e-6)
    # Under this window a constant leaves all bins empty but the first two.
    np.testing.assert_array_equal(phases[0, 2:], 0)


def test_mel_weights_agree_with_onnxruntime():
    g = Cases(17)
    for bands, length, low, high in ((80, 400, 0, 8000), (13, 64, 300, 7000), (40, 512, 20, 4000)):
        counts = map(np.int64, (bands, length, 16000))
        g.add(g.MelWeightMatrix(*counts, np.float32(low), np.float32(high)))
    g.verify()
