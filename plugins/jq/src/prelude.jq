# What jq has and jaq lacks or does otherwise.

def tostring: if isnumber and . == floor and fabs < 1e15 then floor end | "\(.)";
def join($separator): [.[] | if . == null then "" else tostring end] | .[:-1][] += $separator | add // "";
def from_entries:
  reduce .[] as $entry ({};
    .[$entry | first((.key, .k, .name, .Key, .K, .Name | values), null) | tostring] =
      ($entry | if has("value") then .value else first((.v, .Value | values), null) end));
def with_entries(f): to_entries | map(f) | from_entries;
def setpath($path; $value):
  if $path == [] then $value
  elif $path[0] | isnumber then
    (. // []) | . + [range($path[0] + 1 - length) | null] | .[$path[0]] |= setpath($path[1:]; $value)
  else (. // {}) | .[$path[0]] |= setpath($path[1:]; $value)
  end;
def leaf_paths: paths(scalars);
def tostream:
  def events($path):
    if (isarray or isobject) and length > 0 then
      keys_unsorted as $keys | ($keys[] as $key | .[$key] | events($path + [$key])), [$path + $keys[-1:]]
    else [$path, .]
    end;
  events([]);
def IN(choices): . as $value | any(choices; . == $value);
def IN(values; choices): any(values | IN(choices); .);
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
