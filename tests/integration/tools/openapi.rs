use super::as_saved;
use crate::support::*;

const SPEC: &str = "openapi: 3.0.3
servers: [{url: 'ORIGIN/{version}', variables: {version: {default: v1}}}]
security: [{key: []}]
components:
  securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}
  parameters: {id: {name: id, in: path, required: true, schema: {type: string}}}
  schemas:
    Pet:
      required: [name]
      properties:
        name: {type: string, description: What it answers to}
        parent: {$ref: '#/components/schemas/Pet'}
paths:
  /pets:
    post:
      operationId: addPet
      summary: Add a pet
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}
  /pets/{id}:
    parameters: [{$ref: '#/components/parameters/id'}]
    get:
      operationId: getPet
      summary: Show a pet
      parameters: [{name: tag, in: query, schema: {type: array, items: {enum: [a, b]}}}]
      responses: {200: {content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}}
    delete: {summary: Remove a pet}
";

fn with_api(grant: &str) -> (World, Server) {
    let server = Server::new(|request| match &*request.path {
        "/v1/pets/missing" => Answer::new(404, r#"{"why": "no such pet"}"#),
        "/v1/pets/many" => Answer::new(
            200,
            json!(vec![json!({ "name": "a", "story": "x".repeat(1_000) }); 30]).to_string(),
        ),
        _ => Answer::new(200, "{ \"name\": \"Rex\" }"),
    });
    let world = World::with_plugin("openapi");
    world.write("api.yaml", SPEC.replace("ORIGIN", &server.origin));
    world.config("[plugins.openapi]\nsettings = { OPENAPI_SPEC = 'api.yaml' }");
    world
        .run(&[
            "plugin",
            "grant",
            "openapi",
            &grant.replace("ORIGIN", &server.origin),
        ])
        .ok();
    (world, server)
}

fn get_pet(world: &World, parameters: Value) -> Finished {
    world.call(
        "openapi_call",
        json!({ "operation": "getPet", "parameters": parameters }),
    )
}

/// With the plugin, which may send any request to `server`.
fn reaching(server: &Server) -> World {
    let world = World::with_plugin("openapi");
    let grant = format!("net:{}", server.origin);
    world.run(&["plugin", "grant", "openapi", &grant]).ok();
    world
}

#[test]
fn operations_are_found_and_described_however_the_file_was_saved() {
    let world = World::with_plugin("openapi");
    for saved in as_saved(&SPEC.replace("ORIGIN", "https://example.com")) {
        world.write("api.yaml", saved);
        let found = world.call(
            "openapi_find",
            json!({ "spec": "api.yaml", "words": "REMOVE pets" }),
        );
        assert_eq!(found.ok(), "DELETE /pets/{id}: Remove a pet");
    }
    let describe = |operation| {
        world.call(
            "openapi_describe",
            json!({ "spec": "api.yaml", "operation": operation }),
        )
    };
    assert_eq!(
        describe("get /pets/{id}").ok(),
        "GET /pets/{id} getPet: Show a pet\nserver: https://example.com/v1\npath id: string\nquery tag?: [\"a\"|\"b\"]\n\
         answer 200: {name: string, parent?: Pet}"
    );
    describe("addPet").is("ok", &["  name: string // What it answers to"]);
    describe("feedPet").is("error", &["no operation `feedPet`"]);
}

#[test]
fn a_call_has_its_parameters_its_body_and_the_real_secret() {
    let (mut world, server) = with_api("net:ORIGIN");
    world.set("OPENAPI_TOKEN", "real-0123456789");
    world
        .run(&[
            "plugin",
            "grant",
            "openapi",
            &format!("secret:OPENAPI_TOKEN@{}", &server.origin[7..]),
        ])
        .ok();
    assert_eq!(
        get_pet(&world, json!({ "id": "a b?", "tag": ["a", "b"] })).ok(),
        "HTTP 200 OK\n{\"name\":\"Rex\"}"
    );
    world
        .call(
            "openapi_call",
            json!({ "operation": "addPet", "body": { "name": "Rex" } }),
        )
        .ok();
    let [get, post] = &server.requests()[..] else {
        panic!()
    };
    assert_eq!(get.path, "/v1/pets/a%20b%3F?tag=a&tag=b");
    assert_eq!(get.headers["x-key"], "real-0123456789");
    assert_eq!(
        (&*post.method, post.json()),
        ("POST", json!({ "name": "Rex" }))
    );
}

#[test]
fn nothing_is_sent_that_a_grant_or_the_description_does_not_allow() {
    let (world, server) = with_api("net:GET@ORIGIN/v1/pets");
    let delete = json!({ "operation": "DELETE /pets/{id}", "parameters": { "id": 1 } });
    world
        .call("openapi_call", delete)
        .is("denied", &["net:DELETE@", "/v1/pets/1"]);
    get_pet(&world, json!({})).is("error", &["`id` is required"]);
    get_pet(&world, json!({ "id": 1, "colour": "red" })).is("error", &["no parameter `colour`"]);
    get_pet(&world, json!({ "id": ".." })).is("error", &["cannot be `..`"]);
    world
        .call("openapi_call", json!({ "operation": "addPet" }))
        .is("error", &["needs a `body`"]);
    assert!(server.requests().is_empty());
}

#[test]
fn a_failure_is_one_and_a_long_answer_says_how_to_get_the_rest() {
    let (world, _server) = with_api("net:ORIGIN");
    get_pet(&world, json!({ "id": "missing" })).is("error", &["HTTP 404", "no such pet"]);
    get_pet(&world, json!({ "id": "many" })).is("ok", &["`fields`, or continue with offset 16000"]);
    let names =
        json!({ "operation": "getPet", "parameters": { "id": "many" }, "fields": ["name"] });
    assert_eq!(
        world.call("openapi_call", names).ok(),
        format!("HTTP 200 OK\n{}", json!(vec![json!({ "name": "a" }); 30]))
    );
}

#[test]
fn swagger_2_is_fetched_and_its_forms_are_sent() {
    let form = json!([{ "name": "tags", "in": "query", "type": "array" }, { "name": "name", "in": "formData" }]);
    let spec = json!({ "swagger": "2.0", "basePath": "/old", "paths": { "/pets": { "put": { "parameters": form } } } });
    let server = Server::new(move |_| Answer::new(200, spec.to_string()));
    let world = reaching(&server);
    let parameters = json!({ "tags": [1, 2], "name": "R & x" });
    let spec = format!("{}/docs/swagger.json", server.origin);
    world
        .call(
            "openapi_call",
            json!({ "spec": spec, "operation": "PUT /pets", "parameters": parameters }),
        )
        .ok();
    let put = &server.requests()[1];
    assert_eq!(
        (&*put.path, &*put.body),
        ("/old/pets?tags=1%2C2", "name=R+%26+x")
    );
}

#[test]
fn a_file_is_uploaded_and_an_answer_keeps_its_digits_and_its_letters() {
    let schema = json!({ "properties": { "photo": { "type": "string", "format": "binary" } } });
    let upload =
        json!({ "requestBody": { "content": { "multipart/form-data": { "schema": schema } } } });
    let server = Server::new(|_| {
        Answer::new(200, b"{\"caf\xe9\": 123456789012345678901234567890}")
            .header("content-type", "application/json; charset=latin1")
    });
    let world = reaching(&server);
    world.write(
        "api.json",
        json!({ "paths": { "/photos": { "post": upload } } }).to_string(),
    );
    world.write("rex.png", "pixels");
    let arguments = json!({
        "spec": "api.json", "server": server.origin, "operation": "POST /photos", "body": { "photo": "rex.png" }, "fields": ["typo"],
    });
    world.call("openapi_call", arguments).is(
        "ok",
        &["has no `typo`", "{\"café\":123456789012345678901234567890}"],
    );
    assert_holds(
        &server.requests()[0].body,
        &["filename=\"rex.png\"", "\r\n\r\npixels\r\n"],
    );
}
