import pytest


@pytest.fixture(scope="session")
def open_graph():
    import onnxruntime

    def open_(contents):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(contents, options)

    return open_
