"""STFTs, mels, spectrograms and audio files."""
