"""Fourier transforms, against numpy's."""

import numpy as np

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


def test_mel_weights_agree_with_onnxruntime():
    g = Cases(17)
    for bands, length, low, high in ((80, 400, 0, 8000), (13, 64, 300, 7000), (40, 512, 20, 4000)):
        counts = map(np.int64, (bands, length, 16000))
        g.add(g.MelWeightMatrix(*counts, np.float32(low), np.float32(high)))
    g.verify()
