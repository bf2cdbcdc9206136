import pandas as pd
import pytest

import ihh_er as ihh


@pytest.mark.parametrize(
    "rows",
    [
        ["7761,emergency,98.84", "2852,emergency,121.4", "7614,wellness,132.47"],
        ["P17,Monday,No", "P4,Friday,Yes", "P230,Monday,No"],
        ["2025-03-04,71,80", "2025-03-05,64,95", "2025-03-09,33,72"],
        ["36.6", "37.2", "38"],
    ],
)
def test_a_file_with_no_header_says_so(write, tmp_path, rows):
    pd.DataFrame(row.split(",") for row in rows).to_excel(
        tmp_path / "v.xlsx", header=False, index=False
    )
    for path in (write("\n".join(rows)), tmp_path / "v.xlsx"):
        for verb in (ihh.inspect, ihh.learn_graph, ihh.fit):
            with pytest.raises(ihh.InputError, match=r"has no header: \w+ 1 .* Add a first row"):
                verb(path)


@pytest.mark.parametrize(
    "text",
    [
        "site,2023,2024\na,5,7\nb,6,8\n",
        "0,1,2\n5,7,1\n6,8,2\n",
        "5,10,15\n5,7,1\n6,8,2\n",
        "Gout,Asthma\nGout,\n,Asthma\n",
    ],
)
def test_headings_may_be_numbers_or_ticks(write, text):
    assert ihh.inspect(write(text)).index.tolist() == text.split("\n")[0].split(",")


def test_a_row_with_every_box_ticked_is_not_a_second_header(write):
    path = write("Gout,Asthma\nGout,\n,Asthma\n\nGout,Asthma\n")
    assert ihh.fit(path, "Gout; Asthma").reading.rows == 3


@pytest.mark.parametrize("end", ["", '2,b,cut of 3"\n3,a,ok\n'])
def test_a_stray_quote_in_the_header_never_swallows_rows(write, end):
    with pytest.raises(ihh.InputError, match="line 1: a stray quote"):
        ihh.fit(write('id,X,"Notes\n' + "1,a,ok\n" * 5 + end), "X")


def test_a_heading_may_run_over_two_lines(write):
    assert ihh.fit(write('X,"Wait\n(minutes)"\na,1\nb,2\n'), "X").reading.rows == 2
