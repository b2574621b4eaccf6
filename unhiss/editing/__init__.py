"""Long sounds in chunks: vocoding, variation, inpainting, continuation and loops."""
