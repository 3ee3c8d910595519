use crate::support::*;

const RELATIONS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

fn read(world: &World, path: &str, bytes: impl AsRef<[u8]>) -> Finished {
    world.write(path, bytes);
    world.call("read", json!({ "path": path }))
}

/// With a line of text on each page, or for an empty line a grey picture.
fn pdf(pages: &[&str], trailer: &str) -> Vec<u8> {
    let kids: String = (0..pages.len())
        .map(|index| format!("{} 0 R ", 5 + 2 * index))
        .collect();
    let stream = |head: &str, body: &str| {
        format!(
            "<<{head}/Length {}>>\nstream\n{body}\nendstream",
            body.len()
        )
    };
    let mut objects = vec![
        "<</Type/Catalog/Pages 2 0 R>>".to_owned(),
        format!("<</Type/Pages/Kids[{kids}]/Count {}>>", pages.len()),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".into(),
        stream(
            "/Subtype/Image/Width 2/Height 2/ColorSpace/DeviceGray/BitsPerComponent 8",
            "gggg",
        ),
    ];
    for line in pages {
        let resources = "/Resources<</Font<</F 3 0 R>>/XObject<</I 4 0 R>>>>";
        objects.push(format!(
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]{resources}/Contents {} 0 R>>",
            objects.len() + 2
        ));
        objects.push(match *line {
            "" => stream("", "612 0 0 792 0 0 cm /I Do"),
            _ => stream("", &format!("BT /F 12 Tf 72 500 Td ({line}) Tj ET")),
        });
    }
    let mut file = String::from("%PDF-1.4\n");
    let mut table = String::from("0000000000 65535 f \n");
    for (number, object) in (1..).zip(&objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let size = objects.len() + 1;
    format!("{file}xref\n0 {size}\n{table}trailer\n<</Size {size}/Root 1 0 R{trailer}>>\nstartxref\n{}\n%%EOF\n", file.len()).into()
}

/// With no compression.
fn zip(files: &[(&str, String)]) -> Vec<u8> {
    let mut body = Vec::new();
    let mut index = Vec::new();
    for (name, text) in files {
        let mut checksum = flate2::Crc::new();
        checksum.update(text.as_bytes());
        let size = (text.len() as u32).to_le_bytes();
        let head = [
            &[20, 0, 0, 0, 0, 0, 0, 0, 33, 0][..],
            &checksum.sum().to_le_bytes(),
            &size,
            &size,
            &(name.len() as u32).to_le_bytes(),
        ]
        .concat();
        index.extend(
            [
                b"PK\x01\x02\x14\0",
                &*head,
                &[0; 10],
                &(body.len() as u32).to_le_bytes(),
                name.as_bytes(),
            ]
            .concat(),
        );
        body.extend([b"PK\x03\x04", &*head, name.as_bytes(), text.as_bytes()].concat());
    }
    let count = (files.len() as u16).to_le_bytes();
    let end = [
        &b"PK\x05\x06\0\0\0\0"[..],
        &count,
        &count,
        &(index.len() as u32).to_le_bytes(),
        &(body.len() as u32).to_le_bytes(),
        &[0; 2],
    ]
    .concat();
    [body, index, end].concat()
}

/// Its first part is the main one, and refers to the second as `kind`.
fn office(parts: &[(&str, String)], kind: &str) -> Vec<u8> {
    let relation = |kind: &str, target: &str| {
        format!(
            r#"<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships"><Relationship Id="r" Type="{RELATIONS}/{kind}" Target="/{target}"/></Relationships>"#
        )
    };
    let main_relations = format!("{}.rels", parts[0].0.replace('/', "/_rels/"));
    let mut files = vec![
        (
            "[Content_Types].xml",
            r#"<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types"/>"#
                .into(),
        ),
        ("_rels/.rels", relation("officeDocument", parts[0].0)),
    ];
    files.extend(
        parts
            .get(1)
            .map(|(name, _)| (&*main_relations, relation(kind, name))),
    );
    files.extend_from_slice(parts);
    zip(&files)
}

fn root(name: &str, language: &str, inner: &str) -> String {
    let schemas = "http://schemas.openxmlformats.org";
    format!(
        r#"<{name} xmlns="{schemas}/{language}/2006/main" xmlns:a="{schemas}/drawingml/2006/main" xmlns:r="{RELATIONS}">{inner}</{name}>"#
    )
}

fn word() -> Vec<u8> {
    let body = "<body><p><r><t>Total due 4711</t></r></p></body>";
    office(
        &[(
            "word/document.xml",
            root("document", "wordprocessingml", body),
        )],
        "",
    )
}

fn excel(sheets: &str, cells: &str) -> Vec<u8> {
    let parts = [
        ("xl/workbook.xml", root("workbook", "spreadsheetml", sheets)),
        ("xl/sheet1.xml", root("worksheet", "spreadsheetml", cells)),
    ];
    office(&parts, "worksheet")
}

#[test]
fn each_kind_is_text_whatever_its_name() {
    let sheets = r#"<sheets><sheet name="Bills" sheetId="1" r:id="r"/></sheets>"#;
    let cells = r#"<sheetData><row r="1"><c r="A1" t="inlineStr"><is><t>Total due</t></is></c><c r="B1"><f>4710+1</f><v>4711</v></c></row></sheetData>"#;
    let slides = r#"<sldIdLst><sldId id="256" r:id="r"/></sldIdLst>"#;
    let shape = "<cSld><spTree><sp><txBody><a:p><a:r><a:t>Total due 4711</a:t></a:r></a:p></txBody></sp></spTree></cSld>";
    let power_point = [
        (
            "ppt/presentation.xml",
            root("presentation", "presentationml", slides),
        ),
        ("ppt/slide1.xml", root("sld", "presentationml", shape)),
    ];
    let world = World::new();
    for (name, bytes) in [
        ("a.PDF", pdf(&["Total due 4711"], "")),
        ("a.docx", word()),
        ("a.xlsx", excel(sheets, cells)),
        ("a.pptx", office(&power_point, "slide")),
    ] {
        for name in [name, "download"] {
            read(&world, name, &bytes).is("ok", &["Total due", "4711"]);
        }
    }
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    assert_eq!(read(&world, "a.pdf", pointer).ok(), pointer);
}

#[test]
fn a_sheet_loses_no_hidden_row_no_digit_and_no_formula() {
    let sheets = r#"<sheets><sheet name="Rates" sheetId="1" state="hidden" r:id="r"/></sheets>"#;
    let cells = r#"<sheetData><row r="5" hidden="1"><c r="C5"><v>0.25600000000000001</v></c><c r="AB5"><f>C5*2</f></c></row></sheetData>"#;
    assert_eq!(
        read(&World::new(), "a.xlsx", excel(sheets, cells)).ok(),
        "[sheet \"Rates\", hidden]\nrow\tC\tAB\n5\t0.256\t=C5*2\n"
    );
}

#[test]
fn a_pdf_comes_in_pages_and_says_which_have_no_text() {
    let world = World::new();
    let whole = read(&world, "a.pdf", pdf(&["First words", "", "Last words"], ""));
    whole.is(
        "ok",
        &["[page 1 of 3]", "[page 2 of 3 has no text", "Last words"],
    );
    let part = world.call("read", json!({ "path": "a.pdf", "limit": 2 }));
    assert!(
        !part
            .is("ok", &["First words", "continue with offset 3"])
            .text
            .contains("Last")
    );
}

#[test]
fn a_scan_an_encrypted_and_a_damaged_file_get_clear_errors() {
    let world = World::new();
    read(&world, "scan.pdf", pdf(&["", ""], "")).is("error", &["scan", "OCR"]);
    let key = "ab".repeat(32);
    let encryption =
        format!("/ID[<ab><ab>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{key}>/U<{key}>>>");
    read(&world, "locked.pdf", pdf(&["Words"], &encryption)).is("error", &["encrypted"]);
    read(&world, "cut.pdf", &pdf(&["Words"], "")[..60]).is("error", &["damaged"]);
    read(&world, "cut.docx", &word()[..300]).is("error", &["damaged"]);
    let hidden = world.call_with(&["--hide", "*.pdf"], "read", json!({ "path": "scan.pdf" }));
    hidden.is("denied", &["hidden"]);
}

#[test]
fn a_notebook_is_its_cells_and_outputs_without_its_pictures() {
    let picture = json!({ "output_type": "display_data", "data": { "image/png": "A".repeat(80_000), "text/plain": "<Figure>" } });
    let failure =
        json!({ "output_type": "error", "ename": "KeyError", "evalue": "'rain'", "traceback": [] });
    let cells = json!([
        { "cell_type": "markdown", "source": "# Weather" },
        { "cell_type": "code", "source": ["a = 1\n", "plot(a)"], "outputs": [{ "text": ["1\n"] }, picture, failure] },
    ]);
    let world = World::new();
    for saved in super::as_saved(&format!("{:#}", json!({ "cells": cells }))) {
        let text = read(&world, "a.IPYNB", saved).ok();
        let cells = "[cell 1, markdown]\n# Weather\n[cell 2, code]\na = 1\nplot(a)\n[output]\n1\n[output]\n[image/png]\n[output]\nKeyError: 'rain'\n";
        assert!(text.ends_with(cells), "{text}");
    }
    read(&world, "a.ipynb", "{\n<<<<<<< HEAD\n").is("ok", &["damaged", "line 2", "<<<<<<< HEAD"]);
}
