"""Small files of each kind."""

import io
import struct
import zlib

import xlsxwriter

PDF = b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n%%EOF\n"
ROWS = [["Name", "Ort", "Betrag"], ["Jürgen Müller", "Köln", "19,80 €"]]
WINDOWS_CSV = "Name;Ort;Betrag\r\nJürgen Müller;Köln;19,80 €\r\n".encode("cp1252")
ORDERS = "".join(f"A-{100_000 + number},Jürgen Müller,19.80\n" for number in range(7300))  # 226 kB


def png(red, size=8):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = (b"\0" + bytes([red, 120, 200]) * size) * size
    head = struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def xlsx(fill=None, **sheets):
    """A workbook with these sheets' rows. `fill` gets the workbook, to add whatever else."""
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True, "default_date_format": "dd.mm.yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        if fill:
            fill(book)
    return file.getvalue()
