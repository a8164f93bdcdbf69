"""Text in the usual encodings, spreadsheets, and cutting either to a size."""

# ruff: noqa: RUF001

import gzip
import io
import re
import zipfile
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from random import Random

import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from odf import opendocument, table
from odf.text import P

from sdk_bridge import jsontext
from sdk_bridge.providers.window import cut, first_lines
from sessions_app.text import spreadsheets
from sessions_app.text.file_text import PIECE_BYTES, FileText, text_of
from sessions_app.text.spreadsheets import Unreadable
from tests.support.files import ORDERS, ROWS, png, xlsx

SAMPLES = [
    ("Name;Ort;Betrag\nJürgen Müller;Köln;19,80 €", "cp1252 utf-8 utf-8-sig utf-16"),
    ("Nom;Ville;Montant\nFrançois Lefèvre;Orléans;19,80 €", "cp1252"),
    ("Nombre;Ciudad;Importe\nJosé Muñoz;Málaga;19,80 €", "cp1252"),
    ("Nome;Cidade;Valor\nJoão Gonçalves;São Paulo;R$ 19,80", "cp1252"),
    ("Nome;Città;Importo\nNiccolò Rossi;Forlì;19,80 €", "cp1252"),
    ("Navn;By;Beløb\nSøren Kjær;Århus;19,80 kr", "cp1252"),
    ("id,name\n1,Café", "cp1252"),
    ("order,amount\n1001,19.80 €", "cp1252"),
    ("Nazwisko;Miasto;Kwota\nŁukasz Wiśniewski;Łódź;19,80 zł", "cp1250 iso8859-2"),
    ("Jméno;Město;Částka\nJiří Dvořák;Plzeň;19,80 Kč", "cp1250"),
    ("Имя;Город;Сумма\nИван Петров;Москва;19,80", "cp1251 koi8-r cp866"),
    ("Όνομα;Πόλη;Ποσό\nΓιώργος Παπαδόπουλος;Αθήνα;19,80 €", "cp1253"),
    ("Ad;Şehir;Tutar\nAyşe Yılmaz;İstanbul;19,80 TL", "cp1254"),
    ("שם,עיר,סכום\nדוד כהן,ירושלים,19.80", "cp1255"),
    ("الاسم,المدينة,المبلغ\nمحمد أحمد,القاهرة,19.80", "cp1256"),
    ("Vardas;Miestas;Suma\nŽydrūnas Kazlauskas;Šiauliai;19,80 €", "cp1257"),
    ("ชื่อ,เมือง,จำนวนเงิน\nสมชาย ใจดี,กรุงเทพ,19.80", "cp874"),
    ("名前,都市,金額\n山田太郎,東京,1980円", "cp932 euc-jp utf-16"),
    ("お名前,ご住所,金額\n髙橋さくら,東京都①,1980円", "cp932"),
    ("姓名,城市,金额\n张伟,北京,19.80元", "gbk"),
    ("姓名,城市,金額\n陳志明,臺北,1980元", "cp950"),
    ("이름,도시,금액\n김민수,서울,1980원", "cp949"),
    ("\x1b[31mFAILED\x1b[0m test_pay\n\x1b[32mPASSED\x1b[0m test_ship", "ascii"),
]


def whole(data):
    text, gaps = text_of(data).within(2**30)
    assert not gaps
    return text


def rewritten(workbook, change):
    """The workbook, with its first sheet's XML changed."""
    old, file = zipfile.ZipFile(io.BytesIO(workbook)), io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in old.namelist():
            with new.open(name, "w") as member:
                member.writelines(change(old.read(name)) if name.endswith("sheet1.xml") else [old.read(name)])
    return file.getvalue()


@pytest.mark.parametrize("before", ["", "A-1001;2026-03-01;7.50\n" * 14_000], ids=["alone", "after much ASCII"])
@pytest.mark.parametrize(("text", "encoding"), [(text, each) for text, names in SAMPLES for each in names.split()])
def test_text_is_read_in_its_encoding(text, encoding, before):
    assert whole((before + text).replace("\n", "\r\n").encode(encoding)) == before + text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff\x1b")), st.integers(0, 3))
def test_utf_8_is_never_taken_for_anything_else(text, short_of_a_piece):
    text = "." * (PIECE_BYTES - short_of_a_piece) * bool(short_of_a_piece) + text

    assert text_of(text.encode()) == FileText({"": text})


def test_a_stray_nul_does_not_make_text_unreadable():
    assert whole(b"order,name,city\n1001,Ana\0,Oslo\n") == "order,name,city\n1001,Ana ,Oslo\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_text_that_is_longer_than_its_encodings_evidence_is_read_to_its_end(encoding):
    assert whole(f"{ORDERS * 2}19,80 €".encode(encoding)) == f"{ORDERS * 2}19,80 €"


@given(st.binary())
def test_no_bytes_raise_anything_else(data):
    with suppress(Unreadable):
        assert text_of(data).within(300)[0].encode().count(b"\0") == 0


@pytest.mark.parametrize(
    "data",
    [png(1), gzip.compress(ORDERS.encode()), Random(1).randbytes(9000), b"PK\x03\x04\xff", xlsx(A=ROWS)[:-200]],
    ids=["picture", "gzip", "noise", "broken zip", "cut-off xlsx"],
)
def test_any_other_file_is_unreadable(data):
    with pytest.raises(Unreadable, match="no spreadsheet or text"):
        text_of(data)


def test_cells_read_as_their_user_sees_them():
    def fill(book):
        sheet = book.add_worksheet("Cells")
        sheet.write_row(0, 0, [1001, 4006381333931, 19.8, 0.1 + 0.2, -7, "007", True, 'a "b", c\nd'])
        sheet.write_row(1, 0, [date(2026, 3, 1), datetime(2026, 3, 1, 14, 30)])
        sheet.write(1, 2, time(9, 5), book.add_format({"num_format": "hh:mm"}))
        sheet.write(1, 3, timedelta(hours=37, minutes=30), book.add_format({"num_format": "[h]:mm"}))
        sheet.write_formula(2, 0, "=A1*2", value=2002)
        sheet.write_formula(2, 2, "=1/0", value="#DIV/0!")

    assert whole(xlsx(fill)).splitlines() == [
        '[The sheet "Cells", as CSV:]',
        '1001,4006381333931,19.8,0.3,-7,007,TRUE,"a ""b"", c',
        'd"',
        "2026-03-01,2026-03-01 14:30:00,09:05:00,37:30:00",
        "2002,,#DIV/0!",
    ]


def test_sheets_have_their_names_and_cells_keep_their_places():
    data = xlsx(März=[[], [None, "Title"], [], [None, 1, 0], *[[]] * 500, [None, 2]], Empty=[], Last=[["x"]])

    assert whole(data).splitlines() == [
        *['[The sheet "März", as CSV:]', "", ",Title", "", ",1,0", "[500 empty rows]", ",2"],
        *['[The sheet "Empty", as CSV:]', '[The sheet "Last", as CSV:]', "x"],
    ]


def test_a_hidden_sheet_is_left_out_and_told():
    def fill(book):
        (sheet := book.add_worksheet("Margins")).write(0, 0, "Ours alone")
        sheet.hide()

    assert text_of(xlsx(fill, Offer=[[1]])).within(1000) == (
        '[The sheet "Offer", as CSV:]\n1\n[A hidden sheet is left out.]\n',
        ["a hidden sheet is left out"],
    )


def test_xls_and_ods_read_as_xlsx_does():
    old, open_document = xlwt.Workbook(), opendocument.OpenDocumentSpreadsheet()
    old_sheet, open_sheet = old.add_sheet("Kunden"), table.Table(name="Kunden")
    open_document.spreadsheet.addElement(open_sheet)
    for number, row in enumerate(ROWS):
        open_sheet.addElement(open_row := table.TableRow())
        for column, value in enumerate(row):
            old_sheet.write(number, column, value)
            open_row.addElement(cell := table.TableCell(valuetype="string"))
            cell.addElement(P(text=value))
    open_sheet.addElement(padding := table.TableRow(numberrowsrepeated=1_048_574))  # as LibreOffice saves it
    padding.addElement(table.TableCell(numbercolumnsrepeated=1024))
    old.save(xls := io.BytesIO())
    open_document.write(ods := io.BytesIO())

    assert {whole(each) for each in (xls.getvalue(), ods.getvalue(), xlsx(Kunden=ROWS))} == {
        '[The sheet "Kunden", as CSV:]\nName,Ort,Betrag\nJürgen Müller,Köln,"19,80 €"\n'
    }


@pytest.mark.parametrize("cell", ["XFD1048576", "XFD5000", "Z1048576"])
def test_a_sheet_with_a_far_away_cell_is_refused(cell):
    with pytest.raises(Unreadable, match="too large to read"):
        text_of(xlsx(lambda book: book.worksheets()[0].write(cell, 1), Sheet=ROWS))


def test_a_small_file_that_inflates_hugely_is_refused(monkeypatch):
    def inflate(xml):
        before, after = xml.split(b"</sheetData>")
        return [before, *[b" " * 2**20] * 80, b"</sheetData>", after]

    monkeypatch.setattr(spreadsheets, "MEMORY_BYTES", 100 * 2**20)
    assert "Köln" in whole(xlsx(Sheet=ROWS))
    with pytest.raises(Unreadable, match="too large to read"):
        text_of(rewritten(xlsx(Sheet=ROWS), inflate))


def test_a_small_file_that_repeats_a_long_text_is_refused():
    with pytest.raises(Unreadable, match="too large to read"):
        text_of(xlsx(Sheet=[["x" * 32_000] * 100] * 300))


def test_a_reader_that_cannot_start_is_logged_and_not_blamed_on_the_file(monkeypatch, caplog):
    monkeypatch.setattr(spreadsheets, "__file__", "/nowhere.py")

    with pytest.raises(Unreadable, match="log says why"):
        text_of(xlsx(Sheet=ROWS))
    assert "/nowhere.py" in caplog.text


@given(st.integers(400, 5000))
def test_a_long_text_is_cut_at_line_ends_and_the_note_counts_the_rest(limit):
    text, [gap] = FileText({"": ORDERS}).within(limit)

    lines = ORDERS.splitlines(keepends=True)
    gone, size, first, last = (int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*\b", gap))
    assert text == "".join([*lines[: first - 1], f"[Cut here: {gap}.]\n", *lines[last:]])
    assert (gone, size) == (len("".join(lines[first - 1 : last]).encode()), len(ORDERS.encode()))
    assert limit // 2 < len(text.encode()) <= limit


def test_a_long_sheet_does_not_crowd_out_the_next():
    text, [gap] = FileText({"Orders": ORDERS, "Totals": "sum,7\n", "Notes": "none\n"}).within(2000)

    assert gap.startswith('in the sheet "Orders", ') and len(text.encode()) <= 2000
    assert text.endswith('[The sheet "Totals", as CSV:]\nsum,7\n[The sheet "Notes", as CSV:]\nnone\n')


def test_sheets_that_find_no_room_are_counted():
    text, gaps = FileText({f"Day {number}": ORDERS[:2000] for number in range(100)}).within(3000)

    assert (gaps[-1], len(text.encode()) < 3100) == ("the last 90 of 100 sheets are left out", True)


@given(st.integers(400, 5000))
def test_other_texts_are_cut_at_line_ends_too(limit):
    assert len({*cut(ORDERS, limit).splitlines()} - {*ORDERS.splitlines(), ""}) == 1  # the note
    assert first_lines(ORDERS.encode(), limit).endswith(",19.80\n")
    assert first_lines(jsontext.dumps({"csv": ORDERS}).encode(), limit).endswith(",19.80\\n")
