from hypothesis import strategies as st

any_text = st.text(st.characters() | st.sampled_from("\0\ud800\x85\u2028\r\n😀"), max_size=20)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)
