import pytest

import anylt as lt
from anylt.bench.case import Case
from anylt.bench.shapes_csv import MAX_BYTES, read_shapes


@pytest.fixture
def read(tmp_path):
    def read(content, tokens=(), **defaults):
        path = tmp_path / "shapes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shapes(path, {"dtype": "float32"} | defaults, tokens)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k\n1,2,3\n4,5,6\n",
        "\ufeffm,n,k\r\n1,2,3\r\n4,5,6",
        "m,n,k\r1,2,3\r4,5,6",
        "M;N;K\n1;2;3\n;;\n4;5;6,0\n",
        "k\tm\tn\n3\t1\t2\n6\t4\t5\n",
        "  m   n  k\n  1   2  3 \n  4   5  6\n",
        ' m , n , k ,\n"1", "2", 3.0,\n\n4,5,6,\n',
        "Sizes by m n k\n\nm,n,k\n1,2,3\n# m,n,k\nm,n,k\n4,5,6\n",
    ],
)
def test_files_as_people_save_them_read_the_same(read, text):
    assert read(text).cases == [Case(1, 2, 3, "float32"), Case(4, 5, 6, "float32")]


def test_cells_override_the_defaults_and_blank_cells_do_not(read):
    cases = read("m,n,k,batch,dtype,layout\n1,2,3,4,BF16,tn\n1,2,3,,,\n", layout="TT").cases
    assert cases == [Case(1, 2, 3, "bfloat16", "TN", 4), Case(1, 2, 3, "float32", "TT")]


def test_layers_run_at_each_token_count(read):
    header = "name,layer,n,k,count,bias,act,weight_layout,experts\n"
    section = read(header + "A,up,8,4,2,1,gelu,kn\nB,gate,6,4,2,0,swiglu,nk\n", tokens=(1, 5))
    up = [Case(m, 8, 4, "float32", "NN", bias=True, activation="gelu") for m in (1, 5)]
    assert section.cases == up + [Case(m, 6, 4, "float32", "NT", activation="swiglu") for m in (1, 5)]
    assert section.cases[0].name == "A up"
    assert (section.cases[0].count, section.notes) == (2, ["Columns not used: experts."])


def test_a_gate_and_a_value_stored_apart_are_one_case(read):
    section = read("n,k,act,form\n6,4,swiglu,model\n12,4,swiglu,fused\n", tokens=(1,))
    assert [case.n for case in section.cases] == [12, 12]


def test_column_major_sizes_swap_the_operands(read):
    cases = read("set,m,n,k,a_t,b_t\nx,10,20,30,1,0\nx,10,20,30,0,1\n").cases
    assert cases == [Case(20, 10, 30, "float32", "NT"), Case(20, 10, 30, "float32", "TN")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line names the columns"),
        ("1,2,3\n", "no line names the columns"),
        ("m,n,k\n", "no shapes under the header on line 1"),
        ("m,n,k,n\n1,2,3,4\n", "line 1: there are two columns named n"),
        ("m,n,k,layout,a_t\n1,2,3,NN,0\n", "each give the layout"),
        ("m,n,k\n\n1,2\n", "line 3: k is ''"),
        ("m,n,k\n1,4,096,3\n", "line 2: there are more cells"),
        ("m;n;k\n1;4.000;3\n", "line 2: n is '4.000'"),
        ("m,n,k\n0,2,3\n", "line 2: m must be 1 or more"),
        ("m,n,k,dtype\n1,2,3,floaty\n", "line 2: dtype"),
        ("m,n,k,bias\n1,2,3,maybe\n", "line 2: bias is 'maybe'"),
        ("m,n,k,name\n1,2,3,caf\xe9\n".encode("cp1252"), "line 2: this is not UTF-8"),
        pytest.param(b"\n" * (MAX_BYTES + 1), "over the limit of 1 MiB", id="too large"),
    ],
)
def test_a_bad_file_is_refused_with_the_line_and_cause(read, content, message):
    with pytest.raises(lt.InvalidInput, match=message):
        read(content)
