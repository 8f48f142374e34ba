"""The methods of USD that a load calls for every prim, as plain functions.

Looking a method up on one of USD's objects first checks that its prim is alive, which costs more than most of these
calls do. So give them only prims that are alive, and those prims' properties.
"""

from pxr import Usd, UsdGeom

attribute_of = Usd.Prim.GetAttribute
relationship_of = Usd.Prim.GetRelationship
type_name_of = Usd.Prim.GetTypeName
property_names_of = Usd.Prim.GetAuthoredPropertyNames
child_names_of = Usd.Prim.GetChildrenNames
filtered_child_names_of = Usd.Prim.GetFilteredChildrenNames
has_variant_sets = Usd.Prim.HasVariantSets
has_metadata = Usd.Prim.HasAuthoredMetadata
is_loaded = Usd.Prim.IsLoaded
is_instance = Usd.Prim.IsInstance

value_of = Usd.Attribute.Get
may_vary = Usd.Attribute.ValueMightBeTimeVarying
metadata_of = Usd.Attribute.GetMetadata
targets_of = Usd.Relationship.GetTargets

ops_of = UsdGeom.Xformable.GetOrderedXformOps
matrix_of = UsdGeom.Xformable.GetLocalTransformation
transform_may_vary = UsdGeom.Xformable.TransformMightBeTimeVarying
resets_stack = UsdGeom.Xformable.GetResetXformStack
