use super::as_saved;
use crate::support::*;

const SUMS: &str = "SELECT count(*) AS n, sum(amount) AS s, min(zip) AS z FROM sales_2024";

fn query(world: &World, sql: &str) -> Finished {
    world.call(
        "sqlite_query",
        json!({ "path": "Sales 2024.CSV", "sql": sql }),
    )
}

#[test]
fn a_table_gives_the_same_answer_however_it_was_saved() {
    let world = World::with_plugin("sqlite");
    for text in [
        "town,amount,zip\nA,1234.5,01234\nB,2,99999\nC,,5\n",
        "town, amount, zip\n\"A, \"\"old\"\"\n\",\"1,234.50\",01234\nB,2,99999\nC,N/A,5\n",
        "town;amount;zip\nA;1.234,5;01234\nB;2;99999\nC;;5\n",
        "sep=;\ntown;amount;zip;\nA;1234,5;01234;\nB;2;99999;\nC;;5;\n",
        "town,amount,zip\nA,\"$1,238.50\",01234\nB,\u{2212}$4,99999\nC,+$2,5\n",
        "town,amount,zip\nA,1241.5,01234\nB,(3),99999\nC,2-,5\n",
        "town\tamount\tzip\nA\t1234.5\t01234\nB\t2\t99999\nC\t\t5\n",
        "Sales, by town\n\ntown,amount,zip\nA,1234.5,01234\nB,2,99999\nC,,5\n\nSource: us\n",
        "Sales;;\nMade on;Monday;\n;;\ntown;amount;zip\nA;1234,5;01234\nB;2;99999\nC;;5\n;;\nSource: us;;\n",
        "town,amount,zip\nA,1234.5,01234\ntown,amount,zip\nB,2,99999\nC,,5\n",
    ] {
        for saved in as_saved(text) {
            world.write("Sales 2024.CSV", saved);
            let answer = query(&world, SUMS).ok();
            assert!(
                answer.ends_with("n\ts\tz\n3\t1236.5\t01234"),
                "{text}\n{answer}"
            );
        }
    }
}

#[test]
fn the_files_beside_it_are_tables_too() {
    let world = World::with_plugin("sqlite");
    world.write("Sales 2024.CSV", "town,amount\nA,1\nB,2\n");
    world.write("towns.tsv", "town\tname\nB\tBrest\n");
    let join = "SELECT name, amount FROM sales_2024 JOIN towns USING (town)";
    assert_eq!(query(&world, join).ok(), "name\tamount\nBrest\t2");
    query(&world, "SELECT * FROM data").is("error", &["sales_2024, towns"]);
    world.call("sqlite_schema", json!({ "path": "." })).is(
        "ok",
        &[r#""sales_2024" ("town" TEXT, "amount" INTEGER)"#, "towns"],
    );
}

#[test]
fn a_guess_is_told_and_can_be_overruled() {
    let world = World::with_plugin("sqlite");
    world.write(
        "Sales 2024.CSV",
        "Title\ntown,amount,zip\nA,1,2\nB,2,3\nC,unknown,4\n",
    );
    query(&world, SUMS).is(
        "ok",
        &[
            "header is on line 2",
            "`amount` is text, as it holds \"unknown\"",
        ],
    );

    world.write("Sales 2024.CSV", "town,amount\nA,1\nB,2\nC,D,3\n");
    query(&world, SUMS).is("error", &["line 4 has 3 fields"]);

    world.write("Sales 2024.CSV", "town,amount\nA,\"1\nB,2\n");
    query(&world, SUMS).is("error", &["a quote on line 2 is never closed"]);

    world.write(
        "Sales 2024.CSV",
        "town;amount;zip\nA;1.234;1\nTotal;1.234;\n",
    );
    query(&world, SUMS).is("ok", &["could mark thousands", "last row is a total"]);

    world.write("Sales 2024.CSV", b"caf\xe9,1\n");
    query(&world, SUMS).is("error", &["csv.encoding"]);
    let csv = json!({ "encoding": "windows-1252", "header_line": 0 });
    let arguments =
        json!({ "path": "Sales 2024.CSV", "sql": "SELECT * FROM sales_2024", "csv": csv });
    assert_eq!(
        world.call("sqlite_query", arguments).ok(),
        "column1\tcolumn2\ncafé\t1"
    );
}
